//! The element type that every message carries, so that data is never taken as another type.
//!
//! A message holds only a hash of the type's name. The name of a program's own type goes to each
//! peer once, ahead of the next message, so that an error can show it.

use std::any::{TypeId, type_name};
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::memory::Source;
use crate::{Error, ErrorKind};

/// Every rank knows these names without being told.
const PRIMITIVES: [&str; 12] =
    ["u8", "u16", "u32", "u64", "u128", "i8", "i16", "i32", "i64", "i128", "f32", "f64"];
/// So many bytes of a name fit a packet on any link.
const LONGEST_NAME: usize = 200;
const CACHED_TYPES: usize = 256;

/// The hash of a [`plain_name`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Element(pub u32);

impl Element {
    /// `u8`, which matches any type.
    pub const BYTES: Self = Self(0);

    /// FNV-1a, which is the same whatever compiled the rank.
    pub fn named(name: &str) -> Self {
        let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        if name == "u8" { Self::BYTES } else { Self(name.bytes().fold(0x811c_9dc5, mix).max(1)) }
    }

    pub fn matches(self, other: Self) -> bool {
        self == other || self == Self::BYTES || other == Self::BYTES
    }

    /// A rank that passes data on as bytes keeps the type that it came with.
    pub fn or(self, received: Self) -> Self {
        if self == Self::BYTES { received } else { self }
    }
}

/// `usize` and `isize` go by the integers that they are.
#[inline(always)]
pub fn with_fixed_width(name: &str) -> &str {
    match (name, usize::BITS) {
        ("usize", 64) => "u64",
        ("isize", 64) => "i64",
        _ => name,
    }
}

/// The name of `T`, or of its element if it is an array, without module paths: two programs of one
/// job may define a type in different places. A program's own type has its size in its name.
pub fn plain_name<T>() -> String {
    let (mut name, mut size) = (type_name::<T>(), size_of::<T>());
    while let Some((element, len)) = name.strip_prefix('[').and_then(|array| array.rsplit_once(';')) {
        name = element;
        size /= len.trim_matches([' ', ']']).parse().unwrap_or(1).max(1);
    }
    // Where the current path starts, within each open bracket.
    let (mut plain, mut starts) = (String::new(), vec![0]);
    for piece in name.split_inclusive(['<', '>', '[', ']', '(', ')', ',', ';', ':']) {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric());
        plain.extend([with_fixed_width(word.trim_start()), &piece[word.len()..]]);
        match piece.chars().last() {
            Some(':') => plain.truncate(starts[starts.len() - 1]),
            Some('<' | '[' | '(') => starts.push(plain.len()),
            Some('>' | ']' | ')') if starts.len() > 1 => _ = starts.pop(),
            _ => *starts.last_mut().expect("the outermost stays") = plain.len(),
        }
    }
    if PRIMITIVES.contains(&&*plain) { plain } else { format!("{plain} ({size} B)") }
}

/// The error for data that was `sent` as one type and is `taken` as another.
#[track_caller]
pub fn wrong_type(message: impl std::fmt::Display, sent: &str, taken: &str) -> Error {
    let text = format_args!(
        "{message} was sent as {sent}, but is taken as {taken}. Use one type at both ends, or \
         spmd::cast_slice to change it on purpose."
    );
    Error::new(ErrorKind::WrongType, text)
}

/// The types that this rank has used or heard of.
pub struct Elements {
    /// By a hash of the `TypeId`, which the compiler works out.
    cache: [(u64, Element); CACHED_TYPES],
    of_type: FxHashMap<TypeId, Element>,
    /// All but the primitives. Each peer has been sent so many of the first.
    names: Vec<(Element, Arc<str>)>,
}

impl Default for Elements {
    fn default() -> Self {
        Self { cache: [(0, Element::BYTES); _], of_type: FxHashMap::default(), names: Vec::new() }
    }
}

impl Elements {
    #[inline(always)]
    pub fn of<T: 'static>(&mut self) -> Element {
        let key = FxBuildHasher.hash_one(TypeId::of::<T>());
        match self.cache[key as usize % CACHED_TYPES] {
            _ if TypeId::of::<T>() == TypeId::of::<u8>() => Element::BYTES,
            (cached, element) if cached == key => element,
            _ => self.look_up(TypeId::of::<T>(), plain_name::<T>),
        }
    }

    #[cold]
    fn look_up(&mut self, id: TypeId, name: fn() -> String) -> Element {
        let element = self.of_type.get(&id).copied().unwrap_or_else(|| {
            let name = name();
            let element = Element::named(&name);
            self.learn(element, &name);
            self.of_type.insert(id, element);
            element
        });
        let key = FxBuildHasher.hash_one(id);
        self.cache[key as usize % CACHED_TYPES] = (key, element);
        element
    }

    fn learn(&mut self, element: Element, name: &str) {
        if !PRIMITIVES.contains(&name) && self.names.iter().all(|(known, _)| *known != element) {
            self.names.push((element, name.into()));
        }
    }

    pub(super) fn name_count(&self) -> usize {
        self.names.len()
    }

    pub fn name_of(&self, element: Element) -> Arc<str> {
        let own = self.names.iter().find(|(known, _)| *known == element).map(|(_, name)| name.clone());
        let primitive = || PRIMITIVES.into_iter().find(|name| Element::named(name) == element);
        own.unwrap_or_else(|| primitive().unwrap_or("another type").into())
    }

    /// In bytes, as its name tells.
    pub fn size_of(&self, element: Element) -> usize {
        let name = match self.names.iter().find(|(known, _)| *known == element) {
            Some((_, name)) => &**name,
            None => PRIMITIVES.into_iter().find(|name| Element::named(name) == element).unwrap_or("u8"),
        };
        let bytes = name.strip_suffix(" B)").and_then(|name| name.rsplit_once('(')?.1.parse().ok());
        bytes.or_else(|| Some(name.get(1..)?.parse::<usize>().ok()? / 8)).unwrap_or(1)
    }

    pub(super) fn name_to_send(&self, index: usize) -> Option<(Element, Source<'_>)> {
        self.names
            .get(index)
            .map(|(element, name)| (*element, Source::of(name.as_bytes()).part(0, LONGEST_NAME)))
    }

    pub(super) fn on_name(&mut self, element: Element, name: Source) {
        self.learn(element, &String::from_utf8_lossy(&name.to_vec()));
    }
}

#[cfg(test)]
mod tests {
    use std::num::Wrapping;

    use super::*;

    struct Pair<A, B>(A, B);

    impl<A> Pair<A, u8> {
        fn name_of_a_local_type() -> String {
            struct Local;
            plain_name::<Local>()
        }
    }

    #[test]
    fn a_plain_name_has_no_paths_and_no_outer_arrays() {
        for (found, expected) in [
            (plain_name::<f32>(), "f32"),
            (plain_name::<[[usize; 2]; 3]>(), "u64"),
            (plain_name::<[Wrapping<isize>; 2]>(), "Wrapping<i64> (8 B)"),
            (plain_name::<Pair<[Element; 2], Wrapping<usize>>>(), "Pair<[Element;2],Wrapping<u64>> (16 B)"),
            (Pair::<Element, u8>::name_of_a_local_type(), "Local (0 B)"),
            (plain_name::<()>(), "() (0 B)"),
        ] {
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn only_bytes_match_another_primitive() {
        for (one, other) in PRIMITIVES.iter().flat_map(|one| PRIMITIVES.map(|other| (*one, other))) {
            let should_match = one == other || one == "u8" || other == "u8";
            assert_eq!(Element::named(one).matches(Element::named(other)), should_match, "{one}, {other}");
        }
    }
}
