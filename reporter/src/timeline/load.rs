//! How many cores the tree kept busy at each moment.

use std::ops::Range;

use forkprof_profile::model::WaitKind;

use super::task::Task;

/// A sum of short waits is spread evenly, though its thread really ran in the gaps that the others left. So up to
/// this much of its running time may be moved into such a gap.
const MOST_MOVED_NS: f64 = 5e6;
/// Levels count cores in these units, so that they return exactly to 0.
const CORE: i64 = 1 << 20;

/// Running totals, at each moment at which a task or a wait begins or ends.
pub struct Load(Vec<Point>);

#[derive(Clone, Copy, Default)]
struct Point {
    time_ns: u64,
    busy_ns: f64,
    idle_ns: f64,
}

impl Load {
    pub fn of(tasks: &[Task]) -> Self {
        // Each changes the busy cores, the open sums of waits, and the tasks that are not sampled.
        let mut changes: Vec<(u64, i64, i8, i8)> = Vec::new();
        for task in tasks.iter().filter(|task| !task.is_shadow) {
            changes.extend([(task.life.start, CORE, 0, 0), (task.life.end, -CORE, 0, 0)]);
            for wait in task.blocks.iter().chain(&task.queued) {
                let share =
                    (wait.waited_ns as f64 / (wait.end_ns - wait.start_ns) as f64 * CORE as f64) as i64;
                let (is_sum, is_unseen) =
                    (i8::from(wait.count > 1), i8::from(wait.kind == WaitKind::NotSampled));
                changes.extend([
                    (wait.start_ns, -share, is_sum, is_unseen),
                    (wait.end_ns, share, -is_sum, -is_unseen),
                ]);
            }
        }
        changes.sort_unstable_by_key(|change| change.0);
        let (mut level, mut sums, mut unseen, mut movable_ns) = (0, 0i64, 0i64, 0.0f64);
        let (mut points, mut point) = (vec![Point::default()], Point::default());
        for together in changes.chunk_by(|a, b| a.0 == b.0) {
            let (length_ns, cores) =
                ((together[0].0 - point.time_ns) as f64, level.max(0) as f64 / CORE as f64);
            let spare_ns = if sums > 0 { movable_ns } else { 0.0 } + (cores - 1.0) * length_ns;
            movable_ns = if cores < 2.0 { spare_ns.clamp(0.0, MOST_MOVED_NS) } else { 0.0 };
            point.idle_ns += if unseen > 0 { 0.0 } else { (-spare_ns).max(0.0) };
            (point.time_ns, point.busy_ns) = (together[0].0, point.busy_ns + cores * length_ns);
            points.push(point);
            for &(_, cores, sum, is_unseen) in together {
                (level, sums, unseen) = (level + cores, sums + i64::from(sum), unseen + i64::from(is_unseen));
            }
        }
        Self(points)
    }

    /// The time of all cores together.
    pub fn busy_ns(&self, span: &Range<u64>) -> f64 {
        self.at(span.end).busy_ns - self.at(span.start).busy_ns
    }

    /// The time in which nothing ran.
    pub fn idle_ns(&self, span: &Range<u64>) -> f64 {
        self.at(span.end).idle_ns - self.at(span.start).idle_ns
    }

    fn at(&self, time_ns: u64) -> Point {
        let next = self.0.partition_point(|point| point.time_ns <= time_ns);
        let before = self.0[next - 1];
        let Some(after) = self.0.get(next) else {
            return Point { idle_ns: before.idle_ns + (time_ns - before.time_ns) as f64, ..before };
        };
        let share = (time_ns - before.time_ns) as f64 / (after.time_ns - before.time_ns) as f64;
        let between = |from: f64, to: f64| from + share * (to - from);
        Point {
            time_ns,
            busy_ns: between(before.busy_ns, after.busy_ns),
            idle_ns: between(before.idle_ns, after.idle_ns),
        }
    }
}
