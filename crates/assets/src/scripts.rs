//! Keeping the scripts of the head from holding up the page. Whatever is done, all scripts run in the same order.

use forecourt_config::Scripts;

use crate::links::Links;
use crate::survey::{Survey, Tag};
use crate::{Edit, HtmlPage, splice};

/// An inline script with one of these depends on where it stands.
const PLACE_BOUND: [&str; 3] = ["document.write", "currentScript", "<esi:"];

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    Blocking,
    Async,
    Deferred,
    /// It runs or takes effect where it stands, and must stay there.
    Fixed,
}

struct Step<'a> {
    tag: &'a Tag,
    timing: Timing,
    is_own_file: bool,
}

pub fn rearrange(page: &HtmlPage, html: &str, survey: &Survey, links: &Links, edits: &mut Vec<Edit>) {
    // Without the end of the body, we may have misread the page.
    let Some(body_end) = survey.body_end else { return };
    let steps: Vec<_> = survey.tags.iter().filter_map(|tag| step(html, tag, links)).collect();
    match page.assets.scripts {
        Scripts::Keep => {}
        Scripts::Defer => defer(&steps, edits),
        Scripts::Move => move_down(html, &steps, body_end, edits),
    }
}

fn step<'a>(html: &str, tag: &'a Tag, links: &Links) -> Option<Step<'a>> {
    let rules = links.of_tag(tag).and_then(|link| link.rules.as_ref());
    let is_kept = || {
        tag.has("data-keep")
            || tag.has("blocking")
            || PLACE_BOUND.iter().any(|word| html[tag.place.clone()].contains(word))
            || rules.is_some_and(|rules| rules.assets.as_ref().is_none_or(|own| own.scripts == Scripts::Keep))
    };
    let timing = match &*tag.name {
        Tag::UNSEEN | "base" | "iframe" => Timing::Fixed,
        _ if tag.is_policy() => Timing::Fixed,
        _ if !tag.is_module() && !tag.is_classic_script() => return None,
        _ if tag.has("async") && (tag.has("src") || tag.is_module()) => Timing::Async,
        _ if tag.is_module() || (tag.has("defer") && tag.has("src")) => Timing::Deferred,
        _ => Timing::Blocking,
    };
    let timing =
        if matches!(timing, Timing::Blocking | Timing::Async) && is_kept() { Timing::Fixed } else { timing };
    Some(Step { tag, timing, is_own_file: rules.is_some() })
}

/// A script can be deferred only together with all that block after it. An inline one cannot be, and another site's may
/// well use `document.write`.
fn defer(steps: &[Step], edits: &mut Vec<Edit>) {
    let may_be_in_run = |step: &Step| {
        step.timing == Timing::Deferred || (step.timing == Timing::Blocking && step.is_own_file)
    };
    let start = steps.iter().rposition(|step| !may_be_in_run(step)).map_or(0, |at| at + 1);
    let Some(last) =
        steps.iter().rposition(|step| step.timing == Timing::Blocking).filter(|last| *last >= start)
    else {
        return;
    };
    // One that is deferred already would now come before those that it may depend on.
    if steps[start].tag.is_in_head && steps[..last].iter().all(|step| step.timing != Timing::Deferred) {
        edits.extend(steps[start..=last].iter().map(|step| (step.tag.after_name(), " defer".into())));
    }
}

/// Moves them to just before whatever in the body might need them. Inline scripts ahead of the first file cost no time,
/// and often must run before anything shows.
fn move_down(html: &str, steps: &[Step], body_end: usize, edits: &mut Vec<Edit>) {
    let running = steps.iter().filter(|step| step.timing != Timing::Deferred);
    let (head, body): (Vec<_>, Vec<_>) = running.partition(|step| step.tag.is_in_head);
    let free = head.rsplit(|step| step.timing == Timing::Fixed).next().unwrap_or_default();
    let Some(first) = free.iter().position(|step| step.timing == Timing::Blocking && step.tag.has("src"))
    else {
        return;
    };
    let mut moved = String::new();
    for Step { tag: Tag { place, .. }, .. } in &free[first..] {
        let inner = edits.extract_if(.., |(edited, _)| place.contains(&edited.start)).collect();
        moved += &splice(html, place.clone(), inner);
        edits.push((place.clone(), String::new()));
    }
    let destination = body.first().map_or(body_end, |step| step.tag.place.start.min(body_end));
    edits.push((destination..destination, moved));
}
