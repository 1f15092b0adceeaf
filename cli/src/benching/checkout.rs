//! Writes a git revision's files into a folder of our own, and changes nothing in the user's repository.
//!
//! The folder is kept, and only the files that differ are written next time, so that its build stays incremental.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};

/// A hook's environment would send git to the user's index, even from our folder.
const GIT_VARIABLES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

pub fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    leave_repository(command.current_dir(folder).stdin(Stdio::null()));
    command
}

pub fn leave_repository(command: &mut Command) {
    for name in GIT_VARIABLES {
        command.env_remove(name);
    }
}

pub fn ask(command: &mut Command) -> anyhow::Result<OsString> {
    let output = command.output().context("cannot run git; install it, or name a folder with --base")?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(OsString::from_vec(output.stdout.strip_suffix(b"\n").unwrap_or(&output.stdout).to_vec()))
}

pub fn resolve(repository: &Path, revision: &OsStr) -> anyhow::Result<OsString> {
    let commit = |revision: &OsStr| {
        let name = [revision, OsStr::new("^{commit}")].join(OsStr::new(""));
        ask(git(repository).args(["rev-parse", "--verify", "--end-of-options"]).arg(name))
    };
    if let Ok(commit) = commit(revision) {
        return Ok(commit);
    }
    let name = revision.display();
    if commit(format!("origin/{name}").as_ref()).is_ok() {
        bail!("there is no revision or folder {name}, but there is origin/{name}; pass that to --base");
    }
    if ask(git(repository).args(["rev-parse", "--is-shallow-repository"]))? == "true" {
        bail!(
            "there is no revision {name} in this shallow clone; fetch it, as with `git fetch --unshallow`, or set \
             `fetch-depth: 0` for actions/checkout"
        );
    }
    bail!("there is no revision or folder {name}; check --base, or fetch it with `git fetch`")
}

/// Gives the folder, and a lock that keeps other runs out of it.
pub fn check_out(repository: &Path, commit: &OsStr) -> anyhow::Result<(PathBuf, File)> {
    let hash = crc32fast::hash(repository.as_os_str().as_bytes());
    let home = forkprof_binary::cache_folder().join(format!("forkprof/bases/{hash:08x}"));
    let cannot_write =
        || format!("cannot write in {}; set XDG_CACHE_HOME to a writable folder", home.display());
    // Some builds take the project's name from its folder.
    let folder = home.join("tree").join(repository.file_name().unwrap_or("root".as_ref()));
    fs::create_dir_all(&folder).with_context(cannot_write)?;
    let lock = File::create(home.join("lock")).with_context(cannot_write)?;
    ensure!(
        lock.try_lock().is_ok(),
        "another `forkprof bench` is using {}; wait until it ends",
        folder.display()
    );
    let folder = folder.canonicalize()?;
    write_tree(repository, commit, &folder)?;
    Ok((folder, lock))
}

fn write_tree(repository: &Path, commit: &OsStr, folder: &Path) -> anyhow::Result<()> {
    log::info!("checking {} out in {}", commit.display(), folder.display());
    let path_of =
        |name| ask(git(repository).args(["rev-parse", "--git-path", name])).map(|path| repository.join(path));
    // A repository that borrows the user's objects, for builds that ask git for their version.
    let own = folder.join(".git");
    ask(git(folder).args(["init", "--quiet", "--template="]))?;
    fs::create_dir_all(own.join("objects/info"))?;
    fs::write(own.join("objects/info/alternates"), path_of("objects")?.as_os_str().as_bytes())?;
    fs::write(own.join("HEAD"), commit.as_bytes())?;
    let _ = fs::copy(path_of("shallow")?, own.join("shallow"));
    let tags = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"];
    let tags = ask(git(repository).args(tags))?;
    fs::write(
        own.join("packed-refs"),
        [tags.as_bytes(), if tags.is_empty() { b"" } else { b"\n" }].concat(),
    )?;
    // We hold the folder's lock, so this one was left by an interrupted run.
    let _ = fs::remove_file(own.join("index.lock"));

    // The user's repository writes the files, since it has the filters and can fetch what a partial clone lacks.
    let mut writer = git(repository);
    writer.env("GIT_INDEX_FILE", own.join("index")).env("GIT_WORK_TREE", folder);
    writer.args([
        "-c",
        "core.splitIndex=false",
        "-c",
        "core.fsmonitor=false",
        "-c",
        "core.hooksPath=/dev/null",
    ]);
    ask(writer.args(["read-tree", "--reset", "-u", "--no-recurse-submodules"]).arg(commit))?;

    for entry in ask(git(folder).args(["ls-files", "--stage", "-z"]))?.as_bytes().split(|&byte| byte == 0) {
        let fields = entry.strip_prefix(b"160000 ").map(|rest| rest.splitn(3, |byte| b" \t".contains(byte)));
        let Some([commit, _, path]) =
            fields.and_then(|fields| <[_; 3]>::try_from(fields.collect::<Vec<_>>()).ok())
        else {
            continue;
        };
        let path = OsStr::from_bytes(path);
        if repository.join(path).join(".git").exists() {
            fs::create_dir_all(folder.join(path))?;
            write_tree(&repository.join(path), OsStr::from_bytes(commit), &folder.join(path)).with_context(
                || format!("cannot check out the submodule {}; run `git fetch` in it", path.display()),
            )?;
        }
    }
    Ok(())
}
