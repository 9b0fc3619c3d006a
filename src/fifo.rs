//! The queue behind posts, completions and events.

use std::{mem::MaybeUninit, slice};

/// A first-in, first-out queue whose items are one slice.
///
/// Unlike a ring it returns to the start of its storage whenever it can, so a deep queue that is
/// lightly used touches little memory. It allocates only when it outgrows its `depth`. Every
/// message passes through several of these, and indexes would double their instructions.
pub struct Fifo<T> {
    /// `head <= tail <= limit`, all within `storage`, and the items are those before `tail`.
    head: *mut T,
    tail: *mut T,
    /// A push here first moves the items back to the start.
    limit: *mut T,
    /// Always empty: only its capacity is used.
    storage: Vec<MaybeUninit<T>>,
}

// SAFETY: the pointers are into storage that the queue owns.
unsafe impl<T: Send> Send for Fifo<T> {}

/// At least this many pushes come between two moves.
const SLACK: usize = 32;

/// The storage that `items` need, so that moving them costs each push a constant.
fn window_for(items: usize) -> usize {
    2 * items + SLACK
}

impl<T: Copy> Fifo<T> {
    pub fn new(depth: usize) -> Self {
        const { assert!(size_of::<T>() != 0) };
        let mut storage = Vec::<MaybeUninit<T>>::new();
        let start = storage.as_mut_ptr().cast();
        let mut fifo = Self {
            head: start,
            tail: start,
            limit: start,
            storage,
        };
        fifo.reserve(depth);
        fifo
    }

    /// The bytes that a queue of that depth takes.
    pub fn memory_for(depth: usize) -> usize {
        window_for(depth) * size_of::<T>()
    }

    /// How many items it holds without allocating.
    pub fn depth(&self) -> usize {
        self.storage.capacity().saturating_sub(SLACK) / 2
    }

    pub fn reserve(&mut self, depth: usize) {
        let mut larger = Vec::new();
        // Without the reservation the queue still works: it grows as it is used.
        if window_for(depth) > self.storage.capacity()
            && larger.try_reserve_exact(window_for(depth)).is_ok()
        {
            self.rewind(Some(larger), 0);
        }
    }

    /// Makes room for `more` items.
    #[cold]
    #[inline(never)]
    fn make_room(&mut self, more: usize) {
        let window = window_for(self.len() + more);
        let larger = (window > self.storage.capacity()).then(|| Vec::with_capacity(2 * window));
        self.rewind(larger, more);
    }

    /// Moves the items to the start of the storage, or of `larger`, which then replaces it. Either
    /// has room for them and for `more`.
    fn rewind(&mut self, larger: Option<Vec<MaybeUninit<T>>>, more: usize) {
        let (items, count) = (self.head, self.len());
        let _old = larger.map(|larger| std::mem::replace(&mut self.storage, larger));
        let window = window_for(count + more).min(self.storage.capacity());
        self.head = self.storage.as_mut_ptr().cast();
        // SAFETY: the items are still alive, and the window is within the storage.
        unsafe {
            items.copy_to(self.head, count);
            (self.tail, self.limit) = (self.head.add(count), self.head.add(window));
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        // SAFETY: the order of the pointers.
        unsafe { self.tail.offset_from_unsigned(self.head) }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    /// Whether `push` would take its short path.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.tail != self.limit
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        if !self.has_room() {
            self.make_room(1);
        }
        debug_assert!(self.head <= self.tail && self.tail < self.limit);
        let place = self.tail;
        // SAFETY: it is before the limit.
        unsafe {
            place.write(item);
            self.tail = place.add(1);
        }
    }

    #[inline(always)]
    pub fn extend(&mut self, items: &[T]) {
        items.iter().for_each(|&item| self.push(item));
    }

    /// Takes back the last push.
    pub fn pop_back(&mut self) -> Option<T> {
        let item = *self.as_slice().last()?;
        // SAFETY: there is an item.
        self.tail = unsafe { self.tail.sub(1) };
        Some(item)
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        // SAFETY: there is an item.
        (!self.is_empty()).then(|| unsafe { &*self.head })
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        let item = *self.front()?;
        self.drop_front();
        Some(item)
    }

    #[inline(always)]
    pub fn drop_front(&mut self) {
        if !self.is_empty() {
            // SAFETY: there is an item.
            self.head = unsafe { self.head.add(1) };
        }
        if self.is_empty() {
            self.clear();
        }
    }

    /// Drops the first `count` items.
    #[inline(always)]
    pub fn skip(&mut self, count: usize) {
        if count < self.len() {
            // SAFETY: there are that many.
            self.head = unsafe { self.head.add(count) };
        } else {
            self.clear();
        }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.head = self.storage.as_mut_ptr().cast();
        self.tail = self.head;
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: these are the items, and no vector's pointer is null.
        unsafe {
            std::hint::assert_unchecked(!self.head.is_null());
            slice::from_raw_parts(self.head, self.len())
        }
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: these are the items.
        unsafe { slice::from_raw_parts_mut(self.head, self.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};
    use std::collections::VecDeque;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Push,
        Pop,
        PopBack,
        Skip(usize),
        Reserve(usize),
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn never_grows_within_its_depth(
            depth in 1..100_usize,
            pushes in prop::collection::vec(prop::bool::weighted(0.6), 0..1000),
        ) {
            let mut fifo = Fifo::new(depth);
            let storage = fifo.storage.as_ptr();
            for push in pushes {
                if push && fifo.len() < depth {
                    fifo.push(0);
                } else {
                    fifo.pop();
                }
            }
            prop_assert_eq!(fifo.storage.as_ptr(), storage);
        }

        #[test]
        fn holds_what_a_deque_holds_even_past_its_depth(
            depth in 0..20_usize,
            steps in prop::collection::vec(prop_oneof![
                40 => Just(Step::Push),
                20 => Just(Step::Pop),
                2 => Just(Step::PopBack),
                3 => (0..5_usize).prop_map(Step::Skip),
                1 => (0..100_usize).prop_map(Step::Reserve),
            ], 0..1000),
        ) {
            let (mut fifo, mut model) = (Fifo::new(depth), VecDeque::new());
            for (item, step) in steps.into_iter().enumerate() {
                match step {
                    Step::Push => {
                        fifo.push(item);
                        model.push_back(item);
                    }
                    Step::Pop => prop_assert_eq!(fifo.pop(), model.pop_front()),
                    Step::PopBack => prop_assert_eq!(fifo.pop_back(), model.pop_back()),
                    Step::Skip(count) => {
                        fifo.skip(count);
                        model.drain(..count.min(model.len()));
                    }
                    Step::Reserve(depth) => fifo.reserve(depth),
                }
                prop_assert_eq!(fifo.as_slice(), &*model.make_contiguous());
                prop_assert_eq!(fifo.front(), model.front());
            }
        }
    }
}
