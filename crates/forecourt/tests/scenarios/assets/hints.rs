use super::*;

const ON: &str = "assets.early_hints = true";
const HINT: &str = "</a.css>; rel=preload; as=style";

fn styled() -> Answer {
    page(document("<link rel=stylesheet href=/a.css>", ""))
}

fn start(site: &str) -> Scenario {
    let protocol = Some(Protocol::from_environment()).filter(|protocol| *protocol == Protocol::Http3);
    Scenario::over(protocol.unwrap_or(Protocol::Http2), Setup::site(site))
}

/// The hint that comes before this answer.
#[track_caller]
fn hint(site: &Scenario, request: impl Into<Ask>, answer: Answer) -> Option<String> {
    site.wait_for_fetches();
    site.get(ask("PURGE", "/")).assert_status(200);
    let mut visitor = site.send(request);
    site.origin.next().reply(answer);
    let first = visitor.next_head().unwrap();
    let hint = first.header("Link").filter(|_| first.head.status.0 == 103).map(str::to_owned);
    visitor.reply();
    hint
}

#[test]
fn all_who_wait_for_a_miss_get_hints_before_the_origin_answers_and_a_hit_gets_none() {
    let site = start(&format!("{ON}\n{CDN}"));
    let head = "<link rel=stylesheet href=/a.css><link rel=stylesheet media=print href=/b.css><link rel=icon href=/a.png>\
        <script src='//other.test/a.js?a&amp;b' crossorigin></script><script async src=/b.js></script>";
    let links = "</api>; rel=alternate, <https://fonts.test>; rel=preconnect";
    let answer = page(document(head, "<script src=/c.js></script>")).header("Link", links);
    assert_eq!(hint(&site, "/", answer), None);
    site.get("/").assert_hit();
    site.send("/").next_head().unwrap().assert_status(200);

    site.advance(61);
    let (mut first, exchange) = (site.send("/"), site.origin.next());
    let mut second = site.send("/");
    let expected = "<https://fonts.test>; rel=preconnect, <https://cdn.test/a.css>; rel=preload; as=style, \
        <https://other.test/a.js?a&b>; rel=preload; as=script; crossorigin";
    for visitor in [&mut first, &mut second] {
        visitor.next_head().unwrap().assert_status(103).assert_header("Link", expected);
    }
    exchange.reply(page("new"));
    second.reply().assert_body("new");
    assert_eq!(hint(&site, "/", styled()), None);
}

#[test]
fn hints_never_come_from_somebodys_own_page() {
    let site = start(&format!("{ON}\ncache.key_cookies = 'name'"));
    for (request, answer) in [
        (get("/").cookie("session=1"), styled().header("Vary", "Cookie")),
        (get("/").cookie("name=ann"), styled()),
        (get("/").header("Authorization", "Bearer 1"), styled().cache_control("public, max-age=60")),
        (get("/").header("X-User", "ann"), styled().header("Vary", "X-User")),
        (get("/"), styled().cache_control("private")),
        (get("/"), styled().header("Set-Cookie", "a=1")),
    ] {
        hint(&site, request, answer);
        assert_eq!(hint(&site, "/", page("")), None);
    }
}

#[test]
fn hints_outlast_a_purge_and_an_outage_but_not_the_page_turning_private() {
    let site = start(ON);
    hint(&site, "/", styled());
    assert_eq!(hint(&site, "/", answer(503, "")).unwrap(), HINT);
    assert_eq!(hint(&site, "/", styled().cache_control("private")).unwrap(), HINT);
    assert_eq!(hint(&site, "/", styled()), None);
}

#[test]
fn hints_are_few_and_go_only_to_those_who_can_use_them() {
    let site = start(ON);
    let many: String = (0..100).map(|number| format!("<script src=/{number}.js></script>")).collect();
    hint(&site, "/", page(document(&many, "")));
    assert_eq!(hint(&site, "/", styled()).unwrap().split(", ").count(), 16);
    assert_eq!(hint(&site, get("/").header("Sec-Fetch-Mode", "cors"), styled()), None);

    let site = Scenario::over(Protocol::Http1, Setup::site(ON));
    hint(&site, "/", styled());
    assert_eq!(hint(&site, "/", styled()), None);
}
