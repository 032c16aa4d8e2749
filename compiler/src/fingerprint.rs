//! Parts of expressions that nest and are shared, and so compare by a fingerprint, in one step.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use xxhash_rust::xxh3::Xxh3;

#[derive(Debug)]
pub struct Fingerprinted<T>(Rc<(u128, T)>);

impl<T> Fingerprinted<T> {
    /// `identity` hashes the part of the contents that tells them from others.
    pub fn new(contents: T, identity: impl FnOnce(&T, &mut Xxh3)) -> Self {
        let mut hasher = Xxh3::new();
        identity(&contents, &mut hasher);
        Self(Rc::new((hasher.digest128(), contents)))
    }
}

impl<T> Deref for Fingerprinted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.1
    }
}

impl<T> Clone for Fingerprinted<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Fingerprinted<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.0 == other.0.0
    }
}

impl<T> Eq for Fingerprinted<T> {}

impl<T> Ord for Fingerprinted<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.0.cmp(&other.0.0)
    }
}

impl<T> PartialOrd for Fingerprinted<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Hash for Fingerprinted<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.hash(state);
    }
}
