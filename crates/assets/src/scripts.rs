//! Defers or moves the scripts in a page's head, so that they do not block rendering. All scripts still run
//! in the same order.

use forecourt_config::Scripts;

use crate::links::AssetLinks;
use crate::scan::{HtmlTag, PageScan};
use crate::{Edit, HtmlPage, splice};

/// An inline script that contains one of these depends on its position in the page.
const POSITION_BOUND: [&str; 3] = ["document.write", "currentScript", "<esi:"];

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    Blocking,
    Async,
    Deferred,
    /// The tag runs or takes effect at its position, and must stay there.
    Fixed,
}

struct ScriptTag<'a> {
    tag: &'a HtmlTag,
    timing: Timing,
    is_own_file: bool,
}

/// Adds the edits that the `scripts` setting asks for.
pub fn rearrange(page: &HtmlPage, html: &str, scan: &PageScan, links: &AssetLinks, edits: &mut Vec<Edit>) {
    // Without the end of the body, we may have misread the page.
    let Some(body_end) = scan.body_end else { return };
    let scripts: Vec<_> = scan.tags.iter().filter_map(|tag| classify(html, tag, links)).collect();
    match page.assets.scripts {
        Scripts::Keep => {}
        Scripts::Defer => defer(&scripts, edits),
        Scripts::Move => move_down(html, &scripts, body_end, edits),
    }
}

fn classify<'a>(html: &str, tag: &'a HtmlTag, links: &AssetLinks) -> Option<ScriptTag<'a>> {
    let rules = links.of_tag(tag).and_then(|link| link.rules.as_ref());
    let is_kept = || {
        tag.has("data-keep")
            || tag.has("blocking")
            || POSITION_BOUND.iter().any(|word| html[tag.span.clone()].contains(word))
            || rules.is_some_and(|rules| rules.assets.as_ref().is_none_or(|own| own.scripts == Scripts::Keep))
    };
    let timing = match &*tag.name {
        HtmlTag::UNSEEN | "base" | "iframe" => Timing::Fixed,
        _ if tag.is_policy() => Timing::Fixed,
        _ if !tag.is_module() && !tag.is_classic_script() => return None,
        _ if tag.has("async") && (tag.has("src") || tag.is_module()) => Timing::Async,
        _ if tag.is_module() || (tag.has("defer") && tag.has("src")) => Timing::Deferred,
        _ => Timing::Blocking,
    };
    let timing =
        if matches!(timing, Timing::Blocking | Timing::Async) && is_kept() { Timing::Fixed } else { timing };
    Some(ScriptTag { tag, timing, is_own_file: rules.is_some() })
}

/// Adds `defer` to scripts. A script can be deferred only together with all the blocking scripts after it. An
/// inline script cannot be deferred, and another site's may well use `document.write`.
fn defer(scripts: &[ScriptTag], edits: &mut Vec<Edit>) {
    let may_be_in_run = |script: &ScriptTag| {
        script.timing == Timing::Deferred || (script.timing == Timing::Blocking && script.is_own_file)
    };
    let start = scripts.iter().rposition(|script| !may_be_in_run(script)).map_or(0, |at| at + 1);
    let Some(last) =
        scripts.iter().rposition(|script| script.timing == Timing::Blocking).filter(|last| *last >= start)
    else {
        return;
    };
    // A script that is already deferred would now run before those that it may depend on.
    if scripts[start].tag.is_in_head && scripts[..last].iter().all(|script| script.timing != Timing::Deferred)
    {
        edits.extend(scripts[start..=last].iter().map(|script| (script.tag.after_name(), " defer".into())));
    }
}

/// Moves the head's scripts to just before the first thing in the body that might need them. Inline scripts
/// ahead of the first script file stay, because they cost no time and often must run before anything is
/// shown.
fn move_down(html: &str, scripts: &[ScriptTag], body_end: usize, edits: &mut Vec<Edit>) {
    let running = scripts.iter().filter(|script| script.timing != Timing::Deferred);
    let (head, body): (Vec<_>, Vec<_>) = running.partition(|script| script.tag.is_in_head);
    let free = head.rsplit(|script| script.timing == Timing::Fixed).next().unwrap_or_default();
    let Some(first) =
        free.iter().position(|script| script.timing == Timing::Blocking && script.tag.has("src"))
    else {
        return;
    };
    let mut moved = String::new();
    for ScriptTag { tag: HtmlTag { span, .. }, .. } in &free[first..] {
        let inner = edits.extract_if(.., |(edited, _)| span.contains(&edited.start)).collect();
        moved += &splice(html, span.clone(), inner);
        edits.push((span.clone(), String::new()));
    }
    let destination = body.first().map_or(body_end, |script| script.tag.span.start.min(body_end));
    edits.push((destination..destination, moved));
}
