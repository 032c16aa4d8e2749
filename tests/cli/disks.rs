//! Full disks, kills, a bad cache, and several commands at once.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::desk::{Desk, assert_says, finish};

const COMPILE: &str = "compile affine.gsir --dim N=1 --arch sm_80";
/// A write past the first 1024 bytes of a file kills the process.
const KILL_IN_MID_WRITE: &str = "ulimit -c 0 -f 1";
/// Such a write fails.
const FULL_DISK: &str = "trap '' XFSZ; ulimit -f 1";

/// Commands, and the file that each writes.
const WRITERS: [(&str, &str); 3] = [
    (COMPILE, "affine.shot"),
    ("report affine.gsir --dim N=1", "affine.html"),
    ("run affine.gsir --dim N=999 --device cpu --outputs y.npz", "y.npz"),
];

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The plan that the command writes with this cache.
#[track_caller]
fn plan(desk: &Desk, cache: &str) -> Vec<u8> {
    finish(0, desk.command(COMPILE).env("GRAPHSHOT_CACHE", desk.path(cache)));
    desk.read("affine.shot")
}

#[test]
fn a_full_disk_leaves_the_old_file_and_nothing_else() {
    for (line, file) in WRITERS {
        let desk = Desk::new();
        desk.write(file, "earlier");
        let said = finish(2, &mut desk.command_after(FULL_DISK, line));
        assert_says(&said.err, &["cannot write", file]);
        assert_eq!((desk.read(file), entries(desk.0.path()).len()), (b"earlier".into(), 2));
    }
}

#[test]
fn a_kill_in_mid_write_leaves_the_old_file() {
    for (line, file) in WRITERS {
        let desk = Desk::new();
        desk.run(0, line);
        let whole = desk.read(file);
        let killed = desk.command_after(KILL_IN_MID_WRITE, line).output().unwrap();
        assert!(killed.status.signal().is_some() && desk.read(file) == whole);
        desk.run(0, line);
        assert!(desk.read(file) == whole);
    }
}

#[test]
fn no_state_of_the_cache_changes_the_plan() {
    let desk = Desk::new();
    let right = plan(&desk, "good");

    let [entry] = entries(&desk.path("good/kernels")).try_into().unwrap();
    let whole = fs::read(&entry).unwrap();
    for damaged in [&[][..], &whole[..whole.len() / 2], &vec![0; whole.len()]] {
        fs::write(&entry, damaged).unwrap();
        assert!(plan(&desk, "good") == right && fs::read(&entry).unwrap() != damaged);
    }

    for (cache, prelude) in [("full", FULL_DISK), ("killed", KILL_IN_MID_WRITE)] {
        let mut command = desk.command_after(prelude, COMPILE);
        let output = command.env("GRAPHSHOT_CACHE", desk.path(cache)).output().unwrap();
        assert!(!output.status.success() && plan(&desk, cache) == right);
    }

    fs::create_dir(desk.path("read-only")).unwrap();
    fs::set_permissions(desk.path("read-only"), fs::Permissions::from_mode(0o555)).unwrap();
    // Not even root can make a folder inside a file.
    for cache in ["read-only", "affine.gsir/cache"] {
        assert!(plan(&desk, cache) == right);
    }
}

#[test]
fn compiles_at_once_share_a_cache_and_an_output() {
    let desk = Desk::new();
    let line =
        |n: usize, plan: &str| format!("compile affine.gsir --dim N={n} --arch sm_80 -o {plan}");
    let start = |(n, plan)| {
        let mut command = desk.command(&line(n, plan));
        command.env("GRAPHSHOT_CACHE", desk.path("cache")).stdout(Stdio::null()).spawn().unwrap()
    };
    let racers = [(1, "1.shot"), (1, "both.shot"), (9, "9.shot"), (9, "both.shot")].map(start);
    for mut racer in racers {
        assert!(racer.wait().unwrap().success());
    }
    let alone = [1, 9].map(|n| {
        desk.run(0, &line(n, "alone.shot"));
        desk.read("alone.shot")
    });
    assert!(alone == ["1.shot", "9.shot"].map(|plan| desk.read(plan)));
    assert!(alone.contains(&desk.read("both.shot")));
    assert_eq!(entries(&desk.path("cache/kernels")).len(), 2);
}

#[test]
fn a_file_of_another_kind_is_not_written_over() {
    let desk = Desk::new();
    desk.write("model.onnx.data", "weights");
    for verb in [COMPILE, "report affine.gsir --dim N=1"] {
        desk.fails(2, &format!("{verb} -o model.onnx.data"), &["holds something else"]);
        desk.fails(2, &format!("{verb} -o OTHER.ONNX"), &["name of a model"]);
        desk.write("own", "");
        desk.run(0, &format!("{verb} -o own"));
        desk.run(0, &format!("{verb} -o own"));
    }
    assert_eq!(desk.read("model.onnx.data"), b"weights");
}
