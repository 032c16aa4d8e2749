//! Each of the compiler's modules imports only those that `lib.rs` declares before it.

use std::fs;
use std::path::{Path, PathBuf};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The files of a module, but for its tests, which may use the whole compiler.
fn files(path: &Path) -> Vec<PathBuf> {
    let inner = fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
    let inner = inner
        .filter(|path| path.file_stem().unwrap() != "tests")
        .flat_map(|path| files(&path.with_extension("")));
    inner.chain(Some(path.with_extension("rs")).filter(|file| file.exists())).collect()
}

/// The first name of each path that starts with `root`, as in `crate::a::b` and `crate::{c, d::e}`.
fn first_names<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let names = code.split(root).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list[..list.find(';').unwrap()].split(',').collect(),
        None => vec![rest],
    });
    let names = names.map(|name| name.trim_start().split(|c| !is_word(c)).next().unwrap());
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn no_module_imports_a_later_one() {
    let lib = fs::read_to_string(format!("{SOURCES}/lib.rs")).unwrap();
    let modules =
        Vec::from_iter(lib.lines().filter_map(|x| x.strip_prefix("mod ")?.strip_suffix(';')));
    // A name that `lib.rs` re-exports stands on a line that starts with its module.
    let place = |name: &str| {
        let mut exports = lib.lines().skip_while(|line| !line.starts_with("pub use"));
        let line = exports.find(|line| line.split(|c| !is_word(c)).any(|word| word == name));
        let exporter =
            line.map(|line| line.trim().trim_start_matches("pub use ").split("::").next().unwrap());
        let position = |module: &str| modules.iter().position(|known| *known == module);
        position(name).or_else(|| position(exporter?))
    };
    let (mut imports, mut backwards) = (0, Vec::new());
    for (position, module) in modules.iter().enumerate() {
        let folder = Path::new(SOURCES).join(module);
        for file in files(&folder) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let code = Vec::from_iter(code.take_while(|&line| line != "mod tests {")).join("\n");
            let mut names = first_names(&code, "crate::");
            if file == folder.with_extension("rs") || file == folder.join("mod.rs") {
                names.extend(first_names(&code, "super::"));
            }
            imports += names.len();
            let later = names.into_iter().filter(|&name| place(name) > Some(position));
            backwards.extend(later.map(|name| format!("{} imports {name}", file.display())));
        }
    }
    assert!(modules.len() > 10 && imports > 200, "the sources were not understood");
    assert!(backwards.is_empty(), "{backwards:#?}");
}
