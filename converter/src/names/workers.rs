//! The threads that look addresses up while the recording goes on. Each image belongs to one of them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender};
use forkprof_binary::image::Image;
use forkprof_recorder::event::ImageId;

use crate::stacks::RawFrame;
use forkprof_binary::symbols::{KernelSymbols, Resolved, SymbolOptions, Symbolizer};

const MOST_WORKERS: usize = 4;
/// Each worker keeps the tables of this many images, the most recently used.
const OPEN_IMAGES: usize = 48;

enum Question {
    Native(RawFrame, ImageId, Arc<Image>, u64),
    Kernel(RawFrame, u64),
    Retire(ImageId),
}

pub enum Answer {
    Native(RawFrame, ImageId, Resolved),
    /// A function and its module.
    Kernel(RawFrame, Option<(Arc<str>, Option<Arc<str>>)>),
    Warning(String),
}

pub struct Workers {
    options: SymbolOptions,
    /// The first is the kernel's.
    workers: Vec<Worker>,
    answers: (Sender<Vec<Answer>>, Receiver<Vec<Answer>>),
}

#[derive(Default)]
struct Worker {
    unsent: Vec<Question>,
    /// Started by its first question.
    thread: Option<(Sender<Vec<Question>>, JoinHandle<()>)>,
}

impl Workers {
    pub fn new(options: SymbolOptions) -> Self {
        let for_images = thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
        let workers = (0..=for_images).map(|_| Worker::default()).collect();
        Self { options, workers, answers: crossbeam_channel::unbounded() }
    }

    pub fn ask(&mut self, site: RawFrame, id: ImageId, image: &Arc<Image>, address: u64) {
        self.owner(id).unsent.push(Question::Native(site, id, image.clone(), address));
    }

    pub fn ask_kernel(&mut self, site: RawFrame, address: u64) {
        self.workers[0].unsent.push(Question::Kernel(site, address));
    }

    pub fn retire(&mut self, id: ImageId) {
        self.owner(id).unsent.push(Question::Retire(id));
    }

    fn owner(&mut self, id: ImageId) -> &mut Worker {
        let index = 1 + id.0 as usize % (self.workers.len() - 1);
        &mut self.workers[index]
    }

    pub fn exchange(&mut self) -> Vec<Answer> {
        let mut ready = Vec::new();
        for worker in self.workers.iter_mut().filter(|worker| !worker.unsent.is_empty()) {
            if worker.thread.is_none() {
                worker.thread = start(self.options.clone(), self.answers.0.clone());
            }
            let questions = std::mem::take(&mut worker.unsent);
            match &worker.thread {
                Some((sender, _)) => drop(sender.send(questions)),
                // The user may start no more threads.
                None => ready.extend(Desk::new(self.options.clone()).answer(questions)),
            }
        }
        ready.extend(self.answers.1.try_iter().flatten());
        ready
    }

    pub fn finish(&mut self) -> Vec<Answer> {
        let mut ready = self.exchange();
        let threads: Vec<_> =
            self.workers.iter_mut().filter_map(|worker| Some(worker.thread.take()?.1)).collect();
        threads.into_iter().for_each(|thread| drop(thread.join()));
        ready.extend(self.answers.1.try_iter().flatten());
        ready
    }
}

fn start(
    options: SymbolOptions,
    answers: Sender<Vec<Answer>>,
) -> Option<(Sender<Vec<Question>>, JoinHandle<()>)> {
    let (sender, questions) = crossbeam_channel::unbounded();
    let work = move || {
        let mut desk = Desk::new(options);
        questions.iter().for_each(|batch| drop(answers.send(desk.answer(batch))));
    };
    thread::Builder::new().name("names".into()).spawn(work).ok().map(|thread| (sender, thread))
}

/// What one worker has open.
struct Desk {
    options: SymbolOptions,
    kernel: Option<KernelSymbols>,
    /// The most recently used is last. `None` for an image that made a parser fail.
    open: Vec<(ImageId, Option<Symbolizer>)>,
}

impl Desk {
    fn new(options: SymbolOptions) -> Self {
        Self { options, kernel: None, open: Vec::new() }
    }

    fn answer(&mut self, questions: Vec<Question>) -> Vec<Answer> {
        let mut answers = Vec::with_capacity(questions.len());
        for question in questions {
            match question {
                Question::Native(site, id, image, address) => {
                    let unnamed = Resolved { function_start: address, calls: Vec::new() };
                    let resolved = self.resolve(id, image, address, &mut answers).unwrap_or(unnamed);
                    answers.push(Answer::Native(site, id, resolved));
                }
                Question::Kernel(site, address) => answers.push(Answer::Kernel(
                    site,
                    self.kernel
                        .get_or_insert_with(|| KernelSymbols::new(forkprof_recorder::boot_id()))
                        .resolve(address),
                )),
                Question::Retire(id) => self.open.retain(|&(open, _)| open != id),
            }
        }
        answers
    }

    /// A fault in a parser must cost one image its names, and not the recording.
    fn resolve(
        &mut self,
        id: ImageId,
        image: Arc<Image>,
        address: u64,
        answers: &mut Vec<Answer>,
    ) -> Option<Resolved> {
        match self.open.iter().rposition(|&(open, _)| open == id) {
            Some(index) => self.open[index..].rotate_left(1),
            None => {
                self.open.drain(..self.open.len().saturating_sub(OPEN_IMAGES - 1));
                self.open.push((
                    id,
                    catch_unwind(AssertUnwindSafe(|| Symbolizer::new(image, &self.options))).ok(),
                ));
            }
        }
        let slot = &mut self.open.last_mut()?.1;
        let symbolizer = slot.as_mut()?;
        let resolved = catch_unwind(AssertUnwindSafe(|| symbolizer.resolve(address))).ok();
        answers.extend(symbolizer.warnings().into_iter().map(Answer::Warning));
        slot.take_if(|_| resolved.is_none());
        resolved
    }
}
