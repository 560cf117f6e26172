//! Memory that an operation owns, whatever its element type.

use std::any::Any;

use bytemuck::Pod;

use super::{Span, zeroed};
use crate::{Error, ErrorKind, Result};

pub trait Owned: Any {
    fn span(&mut self) -> Span<'_>;
    /// Becomes room for a message of so many bytes.
    fn make_room(&mut self, bytes: usize) -> Result<()>;
}

impl<T: Pod> Owned for Vec<T> {
    fn span(&mut self) -> Span<'_> {
        Span::of_mut(self)
    }

    fn make_room(&mut self, bytes: usize) -> Result<()> {
        let size = size_of::<T>();
        if !bytes.is_multiple_of(size) {
            let message = format_args!("its {bytes} bytes do not divide into elements of {size}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        *self = zeroed(bytes / size.max(1))?;
        Ok(())
    }
}
