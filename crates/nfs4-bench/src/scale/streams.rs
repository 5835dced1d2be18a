//! Sending many requests, several at a time.

use std::rc::Rc;

use anyhow::Result;

/// As many as a session has slots.
const STREAMS: usize = 64;

/// Does the work for each item, and returns the results in no order.
pub(super) async fn for_each<Item: 'static, Output: 'static>(
    items: impl Iterator<Item = Item> + 'static,
    work: impl AsyncFn(Item) -> Result<Output> + 'static,
) -> Result<Vec<Output>> {
    let (items, work) = (Rc::new(std::cell::RefCell::new(items)), Rc::new(work));
    let mut streams = tokio::task::JoinSet::new();
    for _ in 0..STREAMS {
        let (items, work) = (Rc::clone(&items), Rc::clone(&work));
        streams.spawn_local(async move {
            let next = || items.borrow_mut().next();
            let mut outputs = Vec::new();
            while let Some(item) = next() {
                outputs.push((*work)(item).await?);
            }
            anyhow::Ok(outputs)
        });
    }
    let mut outputs = Vec::new();
    while let Some(outcome) = streams.join_next().await {
        outputs.extend(outcome??);
    }
    Ok(outputs)
}
