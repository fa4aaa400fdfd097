// The store's timeline.
