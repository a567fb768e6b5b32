use std::sync::Arc;

use forecourt_runtime::Log;
use forecourt_wire::{Clock, Timestamp};
use tempfile::TempDir;

use super::*;
use crate::views::{ViewBuffer, ViewKey, ViewsQuery};

struct TestFront(Arc<Views>, TempDir);

/// What Valkey would hold for one source.
struct Published {
    edition: PublishedViews,
    parts: Vec<Vec<u8>>,
    mark: BatchId,
}

impl TestFront {
    fn new() -> Self {
        let (folder, log) = (TempDir::new().unwrap(), Log::new(std::io::stderr()).unwrap());
        Self(Views::new(folder.path().into(), Clock::fake(Timestamp(600_000)), log), folder)
    }

    fn twin(&self) -> Self {
        let twin = Self::new();
        let file = Connection::open(self.1.path().join("views.sqlite")).unwrap();
        file.execute("VACUUM INTO ?", [twin.1.path().join("views.sqlite").to_str()]).unwrap();
        twin
    }

    fn view(&self, items: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut buffer = ViewBuffer::new(16_384);
        for item in items {
            assert!(buffer.add(ViewKey { minute: 1, site: b"a.test", item: item.as_ref().as_bytes() }, 1));
        }
        self.0.take(&mut buffer);
        self.0.write();
    }

    fn total(&self) -> u64 {
        let ask =
            |query| self.0.answer(&ViewsQuery::parse(query, Timestamp(600_000)).unwrap()).unwrap().views;
        assert_eq!(ask(""), ask("from=0"));
        ask("")
    }

    fn publish(&self) -> Published {
        let (source, mut parts) = (self.0.source().unwrap().unwrap(), Vec::new());
        let take = |part| {
            parts.push(part);
            true
        };
        let mark = self.0.export(take).unwrap().unwrap();
        let name = fastrand::u64(..).to_string();
        Published {
            edition: PublishedViews { source, name, parts: parts.len() as u64, through: mark.number },
            parts,
            mark,
        }
    }

    fn publish_more(&self, published: &mut Published) {
        match self.0.due_after(published.mark).unwrap() {
            ToPublish::Batches(parts, mark) => {
                published.parts.extend(parts);
                published.mark = mark;
                (published.edition.parts, published.edition.through) =
                    (published.parts.len() as u64, mark.number);
            }
            ToPublish::WholeCopy | ToPublish::NewSource => *published = self.publish(),
        }
    }

    /// One part, which comes twice.
    fn read_some(&self, published: &Published) -> bool {
        let Some(at) = self.0.next_part(&published.edition).unwrap() else { return false };
        (0..2).for_each(|_| {
            self.0.add_parts(&published.edition, at, &published.parts[at as usize..][..1]).unwrap()
        });
        true
    }

    fn read(&self, published: &Published) {
        while self.read_some(published) {}
    }
}

fn long_names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("/{number:0500}"))
}

#[test]
fn counts_from_before_and_after_are_added_once_to_the_same_items() {
    let (a, b) = (TestFront::new(), TestFront::new());
    a.view(["/x", "/x", "/y"]);
    b.view(["/y", "/y"]);
    let mut published = a.publish();
    a.view(["/y"]);
    a.publish_more(&mut published);
    b.read(&published);
    for query in ["", "from=0", "item=/y&series=1m"] {
        let answer = b.0.answer(&ViewsQuery::parse(query, Timestamp(600_000)).unwrap()).unwrap();
        assert_eq!((&*answer.items[0].item, answer.items[0].views), ("/y", 4), "{query}");
    }
    assert_eq!(b.total(), 6);
    a.read(&b.publish());
    assert_eq!(a.total(), 6, "only its own counts are passed on");
}

#[test]
fn a_new_copy_replaces_the_old_when_it_is_whole_and_not_if_it_is_older() {
    let (a, b) = (TestFront::new(), TestFront::new());
    a.view(["/x"]);
    let first = a.publish();
    b.read(&first);
    a.view(long_names(300));
    let second = a.publish();
    assert!(b.read_some(&second));
    assert_eq!(b.total(), 1);
    b.read(&second);
    assert_eq!(b.total(), 301);
    b.read(&first);
    assert_eq!(b.total(), 301);
}

#[test]
fn a_log_that_has_overflowed_gives_way_to_a_whole_copy() {
    let (a, b) = (TestFront::new(), TestFront::new());
    a.view(["/x"]);
    let mut published = a.publish();
    b.read(&published);
    (0..9).for_each(|_| a.view(long_names(1000)));
    assert!(matches!(a.0.due_after(published.mark).unwrap(), ToPublish::WholeCopy));
    a.publish_more(&mut published);
    b.read(&published);
    assert_eq!(b.total(), 9001);
}

#[test]
fn a_twin_does_not_count_their_common_past_again() {
    let a = TestFront::new();
    a.view(["/x", "/x", "/x"]);
    let mut of_a = a.publish();
    let b = a.twin();
    a.view(["/x"]);
    a.publish_more(&mut of_a);
    b.view(["/y"]);
    assert!(matches!(b.0.due_after(of_a.mark).unwrap(), ToPublish::NewSource));
    b.read(&of_a);
    a.read(&b.publish());
    assert_eq!([a.total(), b.total()], [5, 5]);
}

#[test]
fn a_damaged_part_adds_nothing() {
    let (a, b) = (TestFront::new(), TestFront::new());
    a.view(["/x", "/y"]);
    let published = a.publish();
    b.0.next_part(&published.edition).unwrap();
    let short = published.parts[0].split_last().unwrap().1.to_vec();
    assert!(b.0.add_parts(&published.edition, 0, &[short]).unwrap_err().to_string().contains("damaged"));
    b.read(&published);
    assert_eq!(b.total(), 2);
}

#[test]
fn a_file_that_fills_up_refuses_the_others_counts_before_its_own_and_loses_none() {
    let (a, b) = (TestFront::new(), TestFront::new());
    a.view(["/x"]);
    b.view(long_names(100));
    let published = a.publish();
    b.0.next_part(&published.edition).unwrap();
    let used = b.0.writer.lock().database.change(|file| Ok(crate::database::bytes_used(file)?)).unwrap();
    let allow = |bytes| b.0.writer.lock().max_bytes = bytes;

    allow(used + 1);
    let refusal = b.0.add_parts(&published.edition, 0, &published.parts).unwrap_err();
    assert!(refusal.to_string().contains("it is full"), "{refusal}");
    b.view(["/y"]);
    assert_eq!(b.total(), 101);

    allow(used);
    b.view(["/y"]);
    assert_eq!(b.total(), 101);

    allow(2 * used);
    b.read(&published);
    assert_eq!(b.total(), 103);
}
