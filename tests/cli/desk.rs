//! A folder to run the command in, and checks of what it says.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use graphshot::Tensor;
use graphshot_ir::files;
use tempfile::TempDir;

pub const AFFINE: &str = "graph affine(x: f32[N, 2]) -> (y) {
  doubled = 2 * x
  y = relu(doubled + 1)
}";

/// A folder that holds `affine.gsir`, and that commands run in.
pub struct Desk(pub TempDir);

pub struct Said {
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("affine.gsir", AFFINE);
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn save(&self, file: &str, name: &str, tensor: Tensor) {
        files::write(&self.path(file), &[(name.into(), tensor)]).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_graphshot"));
        command.args(line.split(' ')).current_dir(self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// Like [`command`](Self::command), after the shell has run `prelude`.
    pub fn command_after(&self, prelude: &str, line: &str) -> Command {
        let mut command = Command::new("bash");
        let script = format!("{prelude}; exec \"$0\" {line}");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_graphshot")]);
        command.current_dir(self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    #[track_caller]
    pub fn run(&self, status: i32, line: &str) -> Said {
        finish(status, &mut self.command(line))
    }

    /// The command must end with `status`, print no result, and say all of `phrases`.
    #[track_caller]
    pub fn fails(&self, status: i32, line: &str, phrases: &[&str]) {
        let said = self.run(status, line);
        assert_eq!(said.out, "");
        assert_says(&said.err, phrases);
    }
}

#[track_caller]
pub fn finish(status: i32, command: &mut Command) -> Said {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{out}{err}");
    Said { out, err }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

pub fn matrix(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len() / 2, 2], values.to_vec()).unwrap()
}
