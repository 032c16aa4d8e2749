//! Compiled kernels on disk, one file each, named by a hash of all that they depend on.
//!
//! Files appear whole, by a rename, so processes can share the folder. The cache only saves time:
//! a damaged entry is a miss, and a failure to write one is ignored.

use std::path::{Path, PathBuf};
use std::{env, fs};

use graphshot_runtime::write_atomically;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::library::Compiled;

/// GRAPHSHOT_CACHE, or else graphshot's folder in the user's cache.
pub fn cache_folder() -> Option<PathBuf> {
    path_variable("GRAPHSHOT_CACHE").or_else(user_cache_folder)
}

pub fn user_cache_folder() -> Option<PathBuf> {
    let base = path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Some(base?.join("graphshot"))
}

/// An environment variable as an absolute path. An empty one counts as unset.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

pub fn key(parts: &[&str]) -> u128 {
    xxh3_128(&pack(parts.iter().map(|part| part.as_bytes())))
}

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn new(root: &Path) -> Self {
        Self { folder: root.join("kernels") }
    }

    pub fn get(&self, key: u128) -> Option<Compiled> {
        let file = fs::read(self.path(key)).ok()?;
        let (stored, mut body) = file.split_first_chunk()?;
        if checksum(key, body) != *stored {
            return None;
        }
        let mut next = || {
            let (length, rest) = body.split_first_chunk()?;
            body = rest;
            body.split_off(..u64::from_le_bytes(*length) as usize).map(<[u8]>::to_vec)
        };
        let cubin = next()?;
        let mut text = || String::from_utf8(next()?).ok();
        Some(Compiled { cubin, ptx: text()?, log: text()? })
    }

    pub fn put(&self, key: u128, Compiled { cubin, ptx, log }: &Compiled) {
        let body = pack([cubin, ptx.as_bytes(), log.as_bytes()]);
        let _ = fs::create_dir_all(&self.folder).and_then(|()| {
            write_atomically(&self.path(key), |out| {
                out.write_all(&checksum(key, &body))?;
                out.write_all(&body)
            })
        });
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}"))
    }
}

/// The checksum takes in the key, so that a whole entry under another's name is damaged too.
fn checksum(key: u128, body: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(body, key as u64).to_le_bytes()
}

/// Each part after its length.
fn pack<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in parts {
        packed.extend((part.len() as u64).to_le_bytes());
        packed.extend(part);
    }
    packed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_comes_back_unless_it_is_damaged() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path());
        let compiled = Compiled { cubin: vec![1, 0, 2], ptx: "ptx".into(), log: String::new() };
        assert_eq!(cache.get(7), None);
        cache.put(7, &compiled);
        assert_eq!(cache.get(7), Some(compiled));

        let whole = fs::read(cache.path(7)).unwrap();
        fs::write(cache.path(8), &whole).unwrap();
        assert_eq!(cache.get(8), None);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(cache.path(7), damaged).unwrap();
                assert_eq!(cache.get(7), None);
            }
        }
    }

    #[test]
    fn a_key_depends_on_where_its_parts_end() {
        assert_ne!(key(&["ab", "c"]), key(&["a", "bc"]));
    }
}
