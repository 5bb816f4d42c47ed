//! The memory behind the pointers that C is given. It is the calling thread's and not the world's, so
//! no other thread can take it away.

use std::{cell::RefCell, collections::VecDeque};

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
    fn reset(&mut self) {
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

/// The arenas of a function's last results, the oldest first.
#[derive(Default)]
pub(crate) struct Results(VecDeque<Arena>);

impl Results {
    /// An empty arena, which is the oldest if there are `kept` already.
    pub(crate) fn next(&mut self, kept: usize) -> &Arena {
        if self.0.len() < kept {
            self.0.push_back(Arena::default());
        } else {
            self.0.rotate_left(1);
        }
        let newest = self.0.len() - 1;
        self.0[newest].reset();
        &self.0[newest]
    }
}

/// Fills an arena that belongs to this place in the code and this thread. Only the last result stays, or
/// as many as are given. Read all arguments first, since they may point into the one that goes.
macro_rules! lend {
    (|$arena:ident| $fill:expr) => {
        lend!(1, |$arena| $fill)
    };
    ($kept:expr, |$arena:ident| $fill:expr) => {{
        thread_local!(static RESULTS: std::cell::RefCell<$crate::arena::Results> = Default::default());
        let filled = RESULTS.try_with(|results| {
            let mut results = results.borrow_mut();
            let $arena = results.next($kept);
            $fill
        });
        filled.map_err(|_| $crate::status::PALMIER_ERROR_OTHER.because("this thread is ending"))
    }};
}

pub(crate) use lend;
