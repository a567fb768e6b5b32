use super::*;

const A: &str = "<script src=/a.js></script>";
const B: &str = "<script src=/b.js nonce=n></script>";
const INLINE: &str = "<script nonce='n'>use('</p>')</script>";

fn assert_unchanged(site: &Scenario, pages: &[(&[&str], &str)]) {
    for (head, body) in pages {
        let html = document(&head.concat(), body);
        assert_eq!(rewritten(site, page(&html)), html);
    }
}

#[test]
fn scripts_move_in_order_with_the_inline_ones_between_them() {
    let site = Scenario::start("assets.scripts = 'move'");
    let (early, later) = ("<script>early()</script>", "<script async src=/c.js></script>");
    let stays = "<script type=application/ld+json>{}</script><script type=module src=/m.js></script><script defer src=/d.js></script>";
    let html = document(&[early, A, INLINE, stays, B, later].concat(), "<p>text</p>");
    let expected = document(&[early, stays].concat(), &["<p>text</p>", A, INLINE, B, later].concat());
    assert_eq!(rewritten(&site, page(html)), expected);
}

#[test]
fn scripts_move_no_further_than_the_first_thing_that_may_need_them() {
    let site = Scenario::start(&format!("assets.scripts = 'move'\n{CDN}"));
    for needs in [
        INLINE,
        "<img onload=f()>",
        "<svg><g><script>f()</script></g></svg>",
        "<esi:include src='/part'/>",
        "<esi:remove><script>f()</script></esi:remove>",
        "<!--esi <script>f()</script> -->",
    ] {
        let expected =
            document("", &format!("<p>1</p><script src=https://cdn.test/a.js></script>{needs}<p>2</p>"));
        assert_eq!(rewritten(&site, page(document(A, &format!("<p>1</p>{needs}<p>2</p>")))), expected);
    }
}

#[test]
fn nothing_moves_past_what_must_stay() {
    let site =
        Scenario::start("assets.scripts = 'move'\n[[site.route]]\npath = '/ads/'\nassets.scripts = 'keep'");
    assert_unchanged(
        &site,
        &[
            (&[A, "<script>document.write('<base>')</script>"], ""),
            (&[A, "<script src=/b.js data-keep></script>"], ""),
            (&[A, "<script src=/ads/b.js></script>"], ""),
            (&[A, "<esi:include src='/more'/>"], ""),
            (&[A, "<base href=/other/>"], ""),
            (&[A, "<meta http-equiv=content-security-policy content=x>"], ""),
            (&["<noscript>", A, "</noscript><template>", A, "</template>"], ""),
            (&[INLINE], "<p>text</p>"),
        ],
    );
    let unfinished = format!("<html><head>{A}<body><p>");
    assert_eq!(rewritten(&site, page(&unfinished)), unfinished);
}

#[test]
fn scripts_are_deferred_together_with_all_that_follow_or_not_at_all() {
    let site = Scenario::start("assets.scripts = 'defer'");
    let (defer, module) =
        (|tag: &str| tag.replace("<script", "<script defer"), "<script type=module>f()</script>");
    let html = document(&[A, INLINE, B].concat(), &[A, module].concat());
    assert_eq!(
        rewritten(&site, page(html)),
        document(&[A, INLINE, &defer(B)].concat(), &(defer(A) + module))
    );
    assert_unchanged(
        &site,
        &[
            (&[A], INLINE),
            (&[A], "<script src=//ads.test/a.js></script>"),
            (&[A], "<script async src=/b.js></script>"),
            (&[A], "<esi:include src='/part'/>"),
            (&[module, A], ""),
            (&[], A),
        ],
    );
}
