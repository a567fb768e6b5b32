use forecourt_wire::Timestamp;
use rusqlite::Connection;

use super::*;

/// The start of a bucket of every width.
const START: i64 = 700 * 30 * DAY;

fn file() -> Connection {
    let file = Connection::open_in_memory().unwrap();
    file.execute_batch(FORMAT.schema).unwrap();
    file
}

fn view(file: &Connection, item: &str, after: i64, views: u64) {
    let (mut buffer, minute) = (ViewBuffer::new(4), ((START + after) / MINUTE) as u32);
    assert!(buffer.add(ViewKey { minute, site: b"a.test", item: item.as_bytes() }, views));
    writing::add(file, Tables::OWN, writing::counts_in(&buffer), 20).unwrap();
}

fn ask(file: &Connection, query: &str, after: i64) -> ViewsReport {
    let question = ViewsQuery::parse(query, Timestamp((START + after) as u64 * 1000)).unwrap();
    reading::answer(file, &question, START + after).unwrap().unwrap()
}

fn between(from: i64, to: i64) -> String {
    format!("from={}&to={}", START + from, START + to)
}

#[test]
fn part_of_a_bucket_counts_pro_rata_and_one_that_is_filling_ends_now() {
    let file = file();
    view(&file, "/a", 0, 60);
    view(&file, "/a", 60, 10);
    view(&file, "/b", 60, 30);
    assert_eq!(ask(&file, &between(15, 45), 70).views, 30);
    assert_eq!(ask(&file, &between(60, 65), 70).views, 20);
    let recent = ask(&file, "from=20s", 70);
    let ranked: Vec<_> = recent.items.iter().map(|item| (&*item.item, item.views)).collect();
    assert_eq!(ranked, [("/b", 30), ("/a", 20)]);
    let series = ask(&file, &format!("item=/a&series=1m&{}", between(30, 200)), 200).series.unwrap();
    assert_eq!(series.iter().map(|point| point.views).collect::<Vec<_>>(), [35, 5, 0]);
}

#[test]
fn buckets_widen_with_age_and_no_view_is_lost() {
    let file = file();
    (0..120).for_each(|minute| view(&file, "/a", minute * MINUTE, 12));
    for (age, buckets, first_hour) in
        [(DAY, 120, 720), (2 * DAY, 2, 720), (62 * DAY, 1, 60), (800 * DAY, 1, 2)]
    {
        while writing::coarsen(&file, START + age, MAX_BYTES).unwrap() {}
        assert_eq!(file.query_row("SELECT count(*) FROM buckets", [], |row| row.get(0)), Ok(buckets));
        assert_eq!(ask(&file, &between(0, HOUR), age).views, first_hour);
        assert_eq!(ask(&file, "from=0", age).views, 1440);
    }
}

#[test]
fn a_crowded_file_gives_up_its_oldest_detail_first_and_no_view() {
    let file = file();
    (0..20 * 60)
        .for_each(|minute| view(&file, &format!("/{}", minute % 7), minute * MINUTE, minute as u64 % 2));
    let (now, used) = (20 * HOUR, crate::database::bytes_used(&file).unwrap());
    let in_minute = |minute: i64| ask(&file, &between(minute * MINUTE, (minute + 1) * MINUTE), now).views;
    assert!(!writing::coarsen(&file, START + now, used).unwrap());

    while writing::coarsen(&file, START + now, used - 1).unwrap() {}
    assert!(crate::database::bytes_used(&file).unwrap() < used);
    assert_eq!(in_minute(0), in_minute(1), "the first hour is one bucket");
    assert_eq!([in_minute(1198), in_minute(1199)], [0, 1]);

    while writing::coarsen(&file, START + now, 0).unwrap() {}
    assert_eq!(file.query_row("SELECT count(*) FROM buckets", [], |row| row.get(0)), Ok(20 * 7));
    assert_eq!(ask(&file, "from=0", now).views, 600);
}

#[test]
fn a_crawl_pushes_out_only_itself() {
    let file = file();
    (0..10).for_each(|page| view(&file, &format!("/popular/{page}"), 0, 2));
    (0..500).for_each(|page| view(&file, &format!("/crawled/{page}"), 60, 1));
    for period in ["", "&from=0"] {
        assert_eq!(ask(&file, &format!("prefix=/popular/{period}"), 120).views, 20);
        assert!(ask(&file, &format!("limit=1000{period}"), 120).items.len() <= 20);
    }
}

#[test]
fn counts_wait_in_memory_while_the_file_cannot_be_written() {
    let (parent, log) = (tempfile::tempdir().unwrap(), Log::new(std::io::sink()).unwrap());
    let (folder, mut buffer) = (parent.path().join("views"), ViewBuffer::new(4));
    std::fs::write(&folder, "in the way").unwrap();
    let views = Views::new(folder.clone(), Clock::system(), log);
    for _ in 0..3 {
        assert!(buffer.add(ViewKey { minute: 1, site: b"a.test", item: b"/" }, 1));
        views.take(&mut buffer);
        views.write();
    }
    std::fs::remove_file(folder).unwrap();
    assert_eq!(views.answer(&ViewsQuery::parse("", Timestamp(1000)).unwrap()).unwrap().views, 3);
}

#[test]
fn the_most_viewed_come_first_and_equals_by_name_however_few_are_asked_about() {
    let file = file();
    for (item, views) in [("/d", 2), ("/é", 1), ("/b", 2), ("/z", 5), ("/c", 2), ("/éa", 1), ("/ê", 1)] {
        view(&file, item, 0, views);
    }
    (0..12).for_each(|page| view(&file, &format!("/other/{page}"), 0, 1));
    assert_eq!(ask(&file, "limit=2", HOUR).items[1].item, "/b");
    let ranking = |query: &str| {
        let answer = ask(&file, &format!("{query}&series=1h&to={}", START + HOUR), HOUR);
        assert_eq!(answer.series.unwrap().iter().map(|point| point.views).sum::<u64>(), answer.views);
        (answer.items.into_iter().map(|item| item.item).collect::<String>(), answer.views)
    };
    assert_eq!(ranking("limit=3"), ("/z/b/c".into(), 26));
    assert_eq!(ranking("prefix=/é"), ("/é/éa".into(), 2));
    assert_eq!(ranking("prefix=/d&site=a.test"), ("/d".into(), 2));
    assert_eq!(ranking("prefix=/d&site=b.test"), (String::new(), 0));
}
