//! An update, as a handler sees it.

/// The desired properties, and all the properties that may be in effect now.
pub struct PropsChange<'a, P> {
    pub to: &'a P,
    /// The recorded properties, then those of any update that failed half way.
    pub earlier: Vec<P>,
    /// The record cannot be trusted, so everything counts as changed.
    pub repair: bool,
}

impl<'a, P> PropsChange<'a, P> {
    /// A change from a new resource with nothing set, so that a create can share an update's code.
    pub fn fresh(to: &'a P) -> Self
    where
        P: Default,
    {
        PropsChange { to, earlier: vec![P::default()], repair: false }
    }

    /// Whether a property has to be written: with its value in `to`, or else with its default.
    pub fn changed<T: PartialEq + ?Sized>(&self, property: impl Fn(&P) -> &T) -> bool {
        self.repair || self.earlier.iter().any(|earlier| property(earlier) != property(self.to))
    }

    /// The items of `to` that no earlier properties had.
    pub fn added<'s, T: PartialEq, I: IntoIterator<Item = T>>(
        &'s self,
        items: impl Fn(&'s P) -> I,
    ) -> Vec<T> {
        let had: Vec<T> = self.earlier.iter().flat_map(&items).collect();
        items(self.to).into_iter().filter(|item| !had.contains(item)).collect()
    }

    /// The items, such as policy names, that earlier properties had and `to` lacks, each once.
    pub fn dropped<'s, T: PartialEq, I: IntoIterator<Item = T>>(
        &'s self,
        items: impl Fn(&'s P) -> I,
    ) -> Vec<T> {
        let kept: Vec<T> = items(self.to).into_iter().collect();
        let mut dropped = Vec::new();
        for item in self.earlier.iter().flat_map(items) {
            if !kept.contains(&item) && !dropped.contains(&item) {
                dropped.push(item);
            }
        }
        dropped
    }
}
