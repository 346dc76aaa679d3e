//! Groups the pages whose warm answers are alike, so that each is held against its own and not against the barest
//! of its kind. Otherwise one product with no reviews would make an empty list a good answer for all.

use std::collections::HashMap;

use super::traffic::Visited;
use super::warming::Visitor;
use crate::subject::answers::{Answers, Shape, WARM_ANSWERS};

/// Pages of further shapes share one group for each kind.
const MOST_GROUPS: usize = 200;
const MOST_ASKED_AGAIN: usize = 1000;

#[derive(Default)]
pub struct Likeness {
    groups: Vec<Answers>,
    /// By the page's place in the traffic.
    group_of: Vec<usize>,
}

impl Likeness {
    /// With the first reason, if any, why a warm answer cannot be a good one.
    pub async fn learn(
        pages: &[Visited],
        visitor: &Visitor<'_>,
        unlearned: &Answers,
    ) -> (Self, Option<String>) {
        let mut likeness = Self::default();
        let mut refusal = None;
        let mut known = HashMap::new();
        let mut members: Vec<Vec<&Visited>> = Vec::new();
        let mut remaining = pages.iter();
        let sort = |page: &Visited, answer: Result<_, _>| {
            let own = (page.kind, answer.as_ref().ok().map(Shape::of));
            let has_room = known.len() < MOST_GROUPS || known.contains_key(&own);
            let group = *known.entry(if has_room { own } else { (page.kind, None) }).or_insert_with(|| {
                likeness.groups.push(unlearned.anew());
                members.push(Vec::new());
                members.len() - 1
            });
            likeness.group_of.push(group);
            members[group].extend(remaining.next());
            refusal = refusal.take().or(answer.and_then(|it| likeness.groups[group].learn(&it)).err());
        };
        visitor.ask_for(pages.iter(), sort).await;

        // A field that is only sometimes filled, by chance or for some users, must not be asked of its group.
        let again = members.iter().enumerate().flat_map(|(group, pages)| {
            let times = pages.len().clamp(WARM_ANSWERS, MOST_ASKED_AGAIN);
            pages.iter().cycle().take(times).map(move |page| (group, *page))
        });
        let mut groups = again.clone().map(|(group, _)| &likeness.groups[group]);
        let learn = |_: &Visited, answer: Result<_, _>| {
            let Some(group) = groups.next() else { return };
            refusal = refusal.take().or(answer.and_then(|it| group.learn(&it)).err());
        };
        visitor.ask_for(again.map(|(_, page)| page), learn).await;
        (likeness, refusal)
    }

    /// One that has checked nothing yet.
    pub fn anew(&self) -> Self {
        Self { groups: self.groups.iter().map(Answers::anew).collect(), group_of: self.group_of.clone() }
    }

    pub fn of(&self, place: usize) -> &Answers {
        &self.groups[self.group_of[place]]
    }

    /// The first has the findings of all.
    pub fn gathered(&self) -> &[Answers] {
        self.groups.iter().skip(1).for_each(|other| self.groups[0].take_findings_of(other));
        &self.groups
    }
}
