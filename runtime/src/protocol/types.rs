//! The check, for debugging, that a message is received as the type that it was sent as.

use std::collections::VecDeque;
use std::panic::Location;

use rustc_hash::FxHashMap;

use super::{Context, Control, Engine, OpId, Pattern, ScopeId, Tag};
use crate::job;
use crate::memory::Span;

/// The last bytes of a type's name.
type Name = [u64; 4];

/// The element type of a call.
#[derive(Clone, Copy)]
pub struct Element {
    name: fn() -> &'static str,
    call: &'static Location<'static>,
}

impl Element {
    #[inline(always)]
    #[track_caller]
    pub fn of<T>() -> Self {
        Self { name: std::any::type_name::<T>, call: Location::caller() }
    }

    pub fn announcement(self, context: Context, tag: Tag) -> Control {
        let [first, second, third, fourth] = shortened((self.name)());
        Control::Typed { message: (context, tag), first, second, third, fourth }
    }
}

fn shortened(name: &str) -> Name {
    let (mut bytes, end) =
        ([0; size_of::<Name>()], &name.as_bytes()[name.len().saturating_sub(size_of::<Name>())..]);
    bytes[..end.len()].copy_from_slice(end);
    bytemuck::cast(bytes)
}

#[derive(Default)]
pub struct Types {
    /// By source, context and tag, which is how messages keep their order.
    sent: FxHashMap<(usize, Context, Tag), VecDeque<Name>>,
    posted: FxHashMap<OpId, Element>,
    /// Of the receive that is being posted, which may match before its id is known.
    posting: Option<Element>,
}

impl Engine {
    pub fn check_types(&mut self) {
        self.types = Some(Box::default());
    }

    /// [`Self::receive`] in a job that checks types.
    ///
    /// # Safety
    /// See the module.
    #[cold]
    pub unsafe fn receive_as(
        &mut self,
        element: Element,
        context: Context,
        pattern: Pattern,
        into: Span,
        scope: Option<ScopeId>,
    ) -> OpId {
        self.types.get_or_insert_default().posting = Some(element);
        // SAFETY: the caller's promise.
        let id = unsafe { self.receive(context, pattern, into, scope) };
        let types = self.types.get_or_insert_default();
        types.posted.extend(types.posting.take().map(|element| (id, element)));
        id
    }

    pub(super) fn on_typed(
        &mut self,
        source: usize,
        (context, tag): (Context, Tag),
        name: Name,
    ) -> Option<()> {
        self.types.as_mut()?.sent.entry((source, context, tag)).or_default().push_back(name);
        Some(())
    }

    /// The receive's type, which is then forgotten.
    pub(super) fn take_type(&mut self, id: OpId) -> Option<Element> {
        let types = self.types.as_mut()?;
        types.posting.take().or_else(|| types.posted.remove(&id))
    }

    /// Ends the job if the receive has matched a message of another type. Bytes match any.
    #[cold]
    pub(super) fn check_type(&mut self, id: OpId) -> Option<()> {
        let (name, call) = self.take_type(id).map(|element| ((element.name)(), element.call))?;
        let (op, types) = (&self.ops[id], self.types.as_mut()?);
        let key @ (source, _, tag) = (op.peer as usize, op.context, op.tag as Tag);
        let sent = types.sent.get_mut(&key)?.pop_front()?;
        if types.sent[&key].is_empty() {
            types.sent.remove(&key);
        }
        if sent != shortened(name) && sent != shortened("u8") && name != "u8" {
            job::abort(format_args!(
                "the message from rank {source} with tag {tag} was sent as {}, but the receive at {call} \
                 takes {name}. Use one type at both ends, or u8 at one.",
                String::from_utf8_lossy(bytemuck::bytes_of(&sent)).trim_end_matches('\0')
            ));
        }
        Some(())
    }
}
