//! A process-wide list with no lock, so that a fork can never catch it held.

use once_cell::race::OnceBox;

/// A list that only grows. Its items stay at their addresses until the process ends.
pub struct AppendList<T>(OnceBox<Node<T>>);

struct Node<T> {
    item: T,
    rest: AppendList<T>,
}

impl<T> AppendList<T> {
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.0.get(), |node| node.rest.0.get()).map(|node| &node.item)
    }

    /// The first item that `suits`, adding new ones until one does.
    pub fn find_or_add(&self, suits: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &T {
        let mut rest = self;
        loop {
            let node = rest.0.get_or_init(|| {
                Box::new(Node {
                    item: make(),
                    rest: Self::new(),
                })
            });
            if suits(&node.item) {
                return &node.item;
            }
            rest = &node.rest;
        }
    }
}

impl<T> Default for AppendList<T> {
    fn default() -> Self {
        Self::new()
    }
}
