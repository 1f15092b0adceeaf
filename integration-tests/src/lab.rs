//! A scratch folder in which a test builds programs and runs shell lines, with `forkprof` on the path.

use std::cell::{Cell, OnceCell};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::steal::StealWatch;
use crate::{Finished, Profile, Running};

const NOBODY: u32 = 65534;

pub struct Lab {
    folder: tempfile::TempDir,
    started: Cell<u32>,
    drops_root: Cell<bool>,
    /// Recordings share one allowance of locked memory, and would disturb each other's proportions.
    /// So a lab takes the turn with its first command that is not a build, and keeps it to its end.
    turn: OnceCell<(StealWatch, File)>,
}

/// The binary that `FORKPROF` names, or else this workspace's, freshly built.
pub(crate) fn tool() -> &'static Path {
    static TOOL: OnceLock<PathBuf> = OnceLock::new();
    TOOL.get_or_init(|| {
        std::env::var_os("FORKPROF").map_or_else(build_tool, |path| fs::canonicalize(path).unwrap())
    })
}

fn build_tool() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch the variables that cargo gives a test, and would run again.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    // With a test among the targets, the dependencies get the features that `cargo test --workspace` gave them.
    cargo.args(["build", "--workspace", "--bin=forkprof", "--test=cases", "--message-format=json"]);
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let mut executables =
        messages.filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from));
    executables.find(|path| path.ends_with("forkprof")).unwrap()
}

/// The turn is a lock on a file, since nextest gives each test a process of its own.
fn wait_for_turn() -> (StealWatch, File) {
    let path = std::env::temp_dir().join("forkprof-tests.lock");
    // Another user may have made it, and reading is enough to lock it.
    let file = File::create_new(&path).or_else(|_| File::open(&path)).unwrap();
    file.lock().unwrap();
    (StealWatch::start(), file)
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    /// Labs take turns, so a test must not hold two.
    pub fn new() -> Self {
        let lab = Self {
            folder: tempfile::tempdir().unwrap(),
            started: Cell::new(0),
            drops_root: Cell::new(false),
            turn: OnceCell::new(),
        };
        fs::set_permissions(lab.folder.path(), Permissions::from_mode(0o777)).unwrap();
        fs::create_dir(lab.path(".bin")).unwrap();
        // An ordinary user may have no way to the build folder.
        let copy = lab.path(".bin/forkprof");
        fs::hard_link(tool(), &copy).or_else(|_| fs::copy(tool(), &copy).map(drop)).unwrap();
        lab
    }

    /// The file or folder of this name in `fixtures`.
    pub fn fixture(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    /// Builds `fixtures/NAME.c` as `./NAME`, with no frame pointers. `flags` come last, so they can change both.
    #[track_caller]
    pub fn cc(&self, name: &str, flags: &str) {
        let source = Self::fixture(&format!("{name}.c"));
        self.build(&format!(
            "gcc -O2 -g -fomit-frame-pointer -pthread -o {name} '{}' {flags}",
            source.display()
        ));
    }

    /// Runs a line that prepares files and records nothing. It needs no turn, so it goes on beside another
    /// test, at the lowest priority. A long build would still disturb that test, and belongs in [`Self::ok`].
    #[track_caller]
    pub fn build(&self, script: &str) {
        let finished = self.spawn(&format!("renice -n 19 -p $$ >/dev/null; {script}")).finish();
        assert_eq!(finished.status, 0, "{script}\n{}{}", finished.stdout, finished.stderr);
    }

    /// From now on, commands run as an ordinary user, if they did not already.
    pub fn drop_root(&self) {
        self.drops_root.set(nix::unistd::geteuid().is_root());
    }

    /// Starts a line of bash. Begin it with `exec` to send signals to its command.
    pub fn start(&self, script: &str) -> Running {
        self.turn.get_or_init(wait_for_turn);
        self.spawn(script)
    }

    fn spawn(&self, script: &str) -> Running {
        let mut command = Command::new("bash");
        let path = format!("{}:{}", self.path(".bin").display(), std::env::var("PATH").unwrap());
        command.args(["-c", script]).current_dir(self.folder.path()).env("PATH", path).env_remove("COLUMNS");
        command.env("FIXTURES", Self::fixture(""));
        if self.drops_root.get() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Running::start(command, &self.path(format!(".bin/{}", self.started.replace(self.started.get() + 1))))
    }

    pub fn run(&self, script: &str) -> Finished {
        self.start(script).finish()
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> Finished {
        let finished = self.run(script);
        assert_eq!(finished.status, 0, "{script}\n{}{}", finished.stdout, finished.stderr);
        finished
    }

    /// Runs `forkprof record ARGUMENTS`, which must succeed.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> Profile {
        let summary = self.ok(&format!("rm -f profile.json.gz; exec forkprof record {arguments}")).stderr;
        Profile { summary, ..self.profile() }
    }

    pub fn profile(&self) -> Profile {
        Profile::read(&self.path("profile.json.gz"))
    }

    /// Runs `forkprof ARGUMENTS`, which must print JSON.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("forkprof {arguments}")).stdout).unwrap()
    }

    /// Expects a status, and a message that holds `naming`.
    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, naming: &str) {
        let finished = self.run(script);
        let is_clear = finished.stderr.contains(naming) && !finished.stderr.contains("panicked");
        assert!(finished.status == status && is_clear, "{script}: {finished:?}");
    }
}
