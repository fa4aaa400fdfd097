//! Any form can be read in every way, and a list that is accepted has lost no item.
#![no_main]

// The decoder is private to the server, and building it alone keeps the fuzzer small.
#[allow(dead_code, reason = "only the server calls some of its readers")]
#[path = "../crates/belay-server/src/api/query.rs"]
mod query;

mod fault {
    pub type Result<T> = std::result::Result<T, ApiError>;

    pub struct ApiError;

    impl ApiError {
        pub fn invalid(_: String) -> ApiError {
            ApiError
        }
    }
}

#[derive(serde::Deserialize)]
enum Choice {
    A,
    B,
}

fn read(input: &query::Input<'_>, name: &str) {
    let _ = (input.bounded(name, 8), input.flag(name), input.number(name, 1..=100), input.map(name));
    let _ = (input.variant::<Choice>(name), input.variants::<Choice, Vec<_>>(name));
    if let Ok(Some(items)) = input.list(name) {
        assert!(input.has(name));
        items.iter().for_each(|item| ["A", "B"].into_iter().for_each(|name| read(item, name)));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let query = query::QueryForm::parse(b"", bytes);
    let root = query.root();
    for name in query.names().collect::<std::collections::BTreeSet<_>>() {
        read(&root, name);
        if let Ok(Some(texts)) = root.maybe_texts(name) {
            let is_item = |field: &&str| {
                field.strip_prefix(&format!("{name}.member.")).is_some_and(|index| !index.contains('.'))
            };
            assert_eq!(texts.len(), root.whole().into_iter().step_by(2).filter(is_item).count());
        }
    }
});
