//! Ordinary memory whose size the program's data decides. Without it `Vec` would abort the process,
//! and name neither the rank nor the limit.

use bytemuck::Zeroable;

use super::{ByteCount, check_room};
use crate::{Error, ErrorKind, Result, job};

/// The system promises more memory than it has. Asking first takes as long as touching a few MiB.
const CHECKED_FROM: usize = 64 << 20;

fn allocate<T, R>(len: usize, attempt: impl FnOnce() -> Option<R>) -> Result<R> {
    let bytes = len.saturating_mul(size_of::<T>());
    if bytes >= CHECKED_FROM {
        check_room(bytes, 1)?;
    }
    attempt().ok_or_else(|| refusal(bytes))
}

#[cold]
fn refusal(bytes: usize) -> Error {
    check_room(bytes, 1).err().unwrap_or_else(|| {
        let wanted = ByteCount(bytes as u64);
        let message = format_args!("cannot allocate {wanted}. Raise `ulimit -v`, or ask for more memory.");
        Error::new(ErrorKind::Memory, message)
    })
}

pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    allocate::<T, _>(len, || bytemuck::try_zeroed_vec(len).ok())
}

/// Makes room for `capacity` elements in all.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, capacity: usize) -> Result<()> {
    if capacity <= vector.capacity() {
        return Ok(());
    }
    let more = capacity - vector.len();
    allocate::<T, _>(more, || vector.try_reserve_exact(more).ok())
}

/// Makes room for one more element, and as `push` would for further ones.
#[inline]
pub fn reserve_one<T>(vector: &mut Vec<T>) -> Result<()> {
    if vector.len() < vector.capacity() { Ok(()) } else { reserve(vector, (2 * vector.len()).max(4)) }
}

/// For memory that peers are already counting on.
#[inline]
pub fn or_abort<T>(allocated: Result<T>, purpose: &str) -> T {
    allocated.unwrap_or_else(|error| job::abort(format_args!("for {purpose}: {}", error.message())))
}
