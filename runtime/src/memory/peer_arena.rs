//! A neighbour's arena, mapped a window at a time.

use std::collections::hash_map::Entry;
use std::fs::File;

use rustc_hash::FxHashMap;

use super::Span;
use super::mapping::{Mapping, Pages};
use super::window::{FreeLog, Window};

struct View {
    mapping: Mapping,
    /// The attached blocks in it, into which pointers are kept.
    attached: usize,
}

pub struct PeerArena {
    file: File,
    freed: FreeLog,
    /// How much of the log has been acted on.
    seen: u64,
    views: FxHashMap<Window, View>,
}

impl PeerArena {
    pub fn new(file: File) -> Result<Self, String> {
        let freed = FreeLog::map(&file)?;
        Ok(Self { seen: freed.count(), freed, file, views: FxHashMap::default() })
    }

    /// The bytes stay mapped until the next [`Self::unmap_freed`] or [`Self::detach`].
    #[inline]
    pub fn span(&mut self, place: u64, len: usize) -> Result<Span<'static>, String> {
        self.view(place, len).map(|(_, span)| span)
    }

    /// The bytes stay mapped until they are detached.
    pub fn attach(&mut self, place: u64, len: usize) -> Result<Span<'static>, String> {
        let (view, span) = self.view(place, len)?;
        view.attached += 1;
        Ok(span)
    }

    pub fn detach(&mut self, place: u64) {
        if let Entry::Occupied(mut view) = self.views.entry(Window::of(place).0) {
            view.get_mut().attached -= 1;
            if view.get().attached == 0 {
                view.remove();
            }
        }
    }

    #[inline]
    fn view(&mut self, place: u64, len: usize) -> Result<(&mut View, Span<'static>), String> {
        let (window, within) = Window::of(place);
        let view = match self.views.entry(window) {
            Entry::Occupied(view) => view.into_mut(),
            Entry::Vacant(vacancy) => {
                let mapping = Mapping::new(&self.file, window.offset(), window.len(), Pages::OnFirstTouch)?;
                vacancy.insert(View { mapping, attached: 0 })
            }
        };
        let span = view.mapping.span().part(within, len);
        assert!(span.len() == len, "a neighbour lends only what lies in one block");
        Ok((view, span))
    }

    #[inline]
    pub fn unmap_freed(&mut self) {
        if self.freed.count() != self.seen {
            self.read_log();
        }
    }

    #[cold]
    fn read_log(&mut self) {
        let count = self.freed.count();
        for number in std::mem::replace(&mut self.seen, count)..count {
            let Some(window) = self.freed.get(number) else {
                // Those still in use are mapped again by their next message.
                return self.views.retain(|_, view| view.attached > 0);
            };
            if self.views.get(&window).is_some_and(|view| view.attached == 0) {
                self.views.remove(&window);
            }
        }
    }
}
