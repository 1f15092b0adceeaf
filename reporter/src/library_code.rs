//! Tells the user's functions from those of standard libraries and dependencies.

use forkprof_profile::model::{Function, Profile, is_unnamed};

use crate::pruning::drop_frames;

/// Parts of the paths at which toolchains and package managers keep sources.
const SOURCE_FOLDERS: [&str; 16] = [
    "/rustc/",
    "/rust/deps/",
    "/lib/rustlib/",
    "/registry/src/",
    "/git/checkouts/",
    "/pkg/mod/",
    "/vendor/",
    "/usr/include/",
    "/usr/local/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/lib/python",
    "<frozen ",
    "/node_modules/",
    "node:",
];
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/lib", "/lib", "vmlinux"];
/// For functions with no file.
const NAME_STARTS: [&str; 9] =
    ["core::", "alloc::", "std::", "hashbrown::", "test::", "fn(", "java.", "jdk.", "__"];

/// By function, whether it is not the user's own.
pub fn library_functions(profile: &Profile) -> Vec<bool> {
    // Go's standard library lies beside its runtime, wherever that was installed.
    let go_root = profile.functions.iter().filter(|function| function.name.starts_with("runtime.")).find_map(
        |function| {
            let file = function.file.as_deref()?;
            Some(&file[..file.rfind("/src/runtime/")? + "/src/".len()])
        },
    );
    let is_library = |function: &Function| {
        let library =
            function.library.map(|index| &*profile.libraries[index as usize].path).unwrap_or_default();
        let by_source = match function.file.as_deref() {
            Some(file) => {
                SOURCE_FOLDERS.iter().any(|folder| file.contains(folder))
                    || go_root.is_some_and(|root| file.starts_with(root))
            }
            None => NAME_STARTS.iter().any(|start| function.name.trim_start_matches('<').starts_with(start)),
        };
        by_source || is_unnamed(function) || SYSTEM_FOLDERS.iter().any(|folder| library.starts_with(folder))
    };
    profile.functions.iter().map(is_library).collect()
}

/// Counts inlined library code as the function that it was inlined into, and so too that function's own closures.
/// The compiler has mixed their instructions, and a change to the function is spread over all of them.
pub fn fold_inlined_library_code(profile: &mut Profile) {
    let is_library = library_functions(profile);
    let (mut is_folded, mut owners) = (Vec::new(), Vec::<u32>::new());
    for stack in &profile.stacks {
        let frame = &profile.frames[stack.frame as usize];
        let owner = stack.parent.map(|parent| owners[parent as usize]).filter(|&owner| {
            let rest = profile.function(frame).name.strip_prefix(&*profile.functions[owner as usize].name);
            frame.inline_depth > 0
                && (is_library[frame.function as usize] || rest.is_some_and(|rest| rest.starts_with("::{")))
        });
        is_folded.push(owner.is_some());
        owners.push(owner.unwrap_or(frame.function));
    }
    drop_frames(profile, &is_folded);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::write_folded;
    use crate::fixture::Fixture;
    use crate::{Filter, Selection};

    #[test]
    fn inlined_library_code_and_closures_are_folded_but_calls_and_the_users_own_code_are_not() {
        let mut fixture = Fixture::new();
        fixture.spend(
            "app",
            "main;count@a.rs;fold@/rustc/0/iter.rs;count::{{closure}}@a.rs;next@/rustc/0/str.rs",
            1.0,
        );
        fixture.spend("app", "main;count@a.rs;fold@/rustc/0/iter.rs;mix@a.rs", 2.0);
        fixture.spend("app", "main;count@a.rs;sort@/rustc/0/slice.rs", 4.0);
        let Profile { frames, functions, .. } = &mut fixture.profile;
        for frame in frames {
            frame.inline_depth =
                (!["main", "count", "sort"].contains(&&*functions[frame.function as usize].name)).into();
        }
        fold_inlined_library_code(&mut fixture.profile);
        let mut folded = Vec::new();
        write_folded(&Selection::new(&fixture.profile, Filter::default()).unwrap(), &mut folded).unwrap();
        let mut lines: Vec<_> = str::from_utf8(&folded).unwrap().lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, ["app;main;count 1000", "app;main;count;mix 2000", "app;main;count;sort 4000"]);
    }
}
