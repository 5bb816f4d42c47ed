//! The memory behind the pointers that C is given. It is the calling thread's and not the world's, so
//! no other thread can take it away.

use std::cell::RefCell;

use bumpalo::Bump;
use palmier::Bytes;

use crate::types::{PalmierBytes, PalmierText};

/// Up to this size, copying bytes is cheaper than counting a reference to them.
const SMALL: usize = 128;

#[derive(Default)]
pub(crate) struct Arena {
    copied: Bump,
    shared: RefCell<Vec<Bytes>>,
}

impl Arena {
    pub(crate) fn reset(&mut self) {
        self.copied.reset();
        self.shared.get_mut().clear();
    }

    pub(crate) fn text(&self, text: &str) -> PalmierText {
        let copy = self.copied.alloc_slice_fill_copy(text.len() + 1, 0_u8);
        copy[..text.len()].copy_from_slice(text.as_bytes());
        PalmierText { data: copy.as_ptr().cast(), size: text.len() }
    }

    pub(crate) fn bytes(&self, bytes: &Bytes) -> PalmierBytes {
        let data = if bytes.len() <= SMALL {
            self.copied.alloc_slice_copy(bytes).as_ptr()
        } else {
            self.shared.borrow_mut().push(bytes.clone());
            bytes.as_ptr()
        };
        PalmierBytes { data, size: bytes.len() }
    }

    pub(crate) fn optional_bytes(&self, bytes: Option<&Bytes>) -> PalmierBytes {
        bytes.map(|it| self.bytes(it)).unwrap_or_default()
    }

    pub(crate) fn one<T: Copy>(&self, item: T) -> *const T {
        self.copied.alloc(item)
    }

    pub(crate) fn array<T: Copy>(&self, items: impl ExactSizeIterator<Item = T>) -> *const T {
        self.copied.alloc_slice_fill_iter(items).as_ptr()
    }
}

/// Fills an arena that belongs to this place in the code and this thread, in place of what it held.
/// Read all arguments first, since they may point into it.
macro_rules! lend {
    (|$arena:ident| $fill:expr) => {{
        thread_local!(static ARENA: std::cell::RefCell<$crate::arena::Arena> = Default::default());
        let filled = ARENA.try_with(|arena| {
            arena.borrow_mut().reset();
            let $arena = &*arena.borrow();
            $fill
        });
        filled.map_err(|_| $crate::status::PALMIER_ERROR_OTHER.because("this thread is ending"))
    }};
}

pub(crate) use lend;
