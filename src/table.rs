//! Objects that are known by index, never move, and can be lent out.

use std::{
    ops::{Index, IndexMut},
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

/// An object that is lent keeps its index, and is otherwise as if it were not there.
pub struct Table<O> {
    /// Each is a leaked box, which the table owns.
    places: Vec<Option<NonNull<O>>>,
    /// It has room for all, so that removing never allocates.
    vacant: Vec<usize>,
}

// SAFETY: it owns the objects.
unsafe impl<O: Send> Send for Table<O> {}

/// Leads to an object with no look-up, while that is in its table.
#[derive(Default)]
pub struct Anchor(AtomicPtr<()>);

/// Where an object is in its table.
pub struct Direct<O>(NonNull<O>);

impl<O> Clone for Direct<O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O> Copy for Direct<O> {}

impl Anchor {
    /// # Safety
    /// It is only ever set by one table, which holds `O`s, and it is cleared before its object
    /// leaves. The result is given to that table, which nothing changes meanwhile.
    #[inline(always)]
    pub unsafe fn direct<O>(&self) -> Option<Direct<O>> {
        NonNull::new(self.0.load(Relaxed).cast()).map(Direct)
    }

    pub fn clear(&self) {
        self.0.store(ptr::null_mut(), Relaxed);
    }
}

/// Objects that have been lent, each with its index. There are few.
pub type Lent<O> = Vec<(usize, Box<O>)>;

#[inline(always)]
pub fn find<O>(lent: &mut Lent<O>, index: usize) -> Option<&mut O> {
    let found = lent.iter_mut().find(|it| it.0 == index);
    found.map(|it| &mut *it.1)
}

impl<O> Default for Table<O> {
    fn default() -> Self {
        Self {
            places: Vec::new(),
            vacant: Vec::new(),
        }
    }
}

impl<O> Table<O> {
    pub fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every index is below it.
    pub fn end(&self) -> usize {
        self.places.len()
    }

    /// The index that the next object will have.
    pub fn vacant_key(&self) -> usize {
        self.vacant.last().copied().unwrap_or(self.end())
    }

    pub fn insert(&mut self, object: O) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() - 1
        });
        self.vacant.reserve(self.len());
        self.restore(index, Box::new(object));
        index
    }

    pub fn remove(&mut self, index: usize) -> Option<Box<O>> {
        self.lend(index).inspect(|_| self.vacant.push(index))
    }

    pub fn lend(&mut self, index: usize) -> Option<Box<O>> {
        let object = self.places.get_mut(index)?.take()?;
        // SAFETY: it was a box, and is the table's no more.
        Some(unsafe { Box::from_raw(object.as_ptr()) })
    }

    pub fn restore(&mut self, index: usize, object: Box<O>) {
        assert!(self.places[index].is_none());
        self.places[index] = Some(NonNull::from(Box::leak(object)));
    }

    pub fn anchor(&self, index: usize, anchor: &Anchor) {
        let object = self.places[index].map_or(ptr::null_mut(), NonNull::as_ptr);
        anchor.0.store(object.cast(), Relaxed);
    }

    #[inline(always)]
    pub fn reach(&mut self, Direct(mut object): Direct<O>) -> &mut O {
        // SAFETY: whoever made it has promised that it is one of ours.
        unsafe { object.as_mut() }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&O> {
        // SAFETY: the table owns it.
        self.places.get(index)?.map(|it| unsafe { it.as_ref() })
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut O> {
        // SAFETY: the table owns it.
        self.places.get(index)?.map(|mut it| unsafe { it.as_mut() })
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &O)> {
        (0..self.end()).filter_map(|index| Some((index, self.get(index)?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut O)> {
        let places = self.places.iter_mut().enumerate();
        // SAFETY: the table owns them, and each is in one place.
        places.filter_map(|(index, place)| Some((index, unsafe { place.as_mut()?.as_mut() })))
    }
}

impl<O> Index<usize> for Table<O> {
    type Output = O;

    #[inline(always)]
    fn index(&self, index: usize) -> &O {
        self.get(index).expect("no such object")
    }
}

impl<O> IndexMut<usize> for Table<O> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut O {
        self.get_mut(index).expect("no such object")
    }
}

impl<O> Drop for Table<O> {
    fn drop(&mut self) {
        (0..self.end()).for_each(|index| drop(self.lend(index)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::rc::Rc;

    #[test]
    fn a_lent_object_keeps_its_index_and_a_removed_one_gives_it_up() {
        let mut table = Table::default();
        let [a, b, _] = ['a', 'b', 'c'].map(|it| table.insert(it));
        let lent = table.lend(a).unwrap();
        assert_eq!(table.remove(b).as_deref(), Some(&'b'));
        assert_eq!(Vec::from_iter(table.iter()), [(2, &'c')]);
        assert_eq!([table.insert('d'), table.insert('e')], [b, 3]);
        table.restore(a, lent);
        assert_eq!(String::from_iter(table.iter().map(|it| it.1)), "adce");
    }

    #[test]
    fn removing_allocates_nothing_and_dropping_frees_all() {
        let (mut table, object) = (Table::default(), Rc::new(()));
        (0..100).for_each(|_| _ = table.insert(object.clone()));
        assert!(table.vacant.capacity() >= 100);
        drop(table);
        assert_eq!(Rc::strong_count(&object), 1);
    }
}
