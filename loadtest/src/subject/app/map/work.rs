//! Statements as a bag, so that what two requests ran can be compared.

use std::collections::HashSet;

use crate::subject::app::traffic::{Role, Selection, Sent, Trace, Values, is_data, is_read};

#[derive(Clone)]
pub struct Step {
    pub sent: Sent,
    /// Its constants and parameters were the same each time.
    pub is_stable: bool,
    /// It comes back with a miss, but after the store. Nobody can race it, so it is neither held nor counted.
    pub is_late: bool,
}

/// In the order in which they ran.
#[derive(Clone, Default)]
pub struct Work(pub Vec<Step>);

impl Work {
    /// The statements about the service's own data, but for those that a timer is known to have run.
    pub fn of(trace: &Trace) -> Self {
        let data =
            trace.statements.iter().filter(|sent| sent.role != Role::Timed && is_data(sent.statement()));
        Self(data.map(|sent| Step { sent: sent.clone(), is_stable: true, is_late: false }).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn executions(&self) -> impl DoubleEndedIterator<Item = &Sent> + Clone {
        self.0.iter().map(|step| &step.sent)
    }

    pub fn has(&self, form: u64) -> bool {
        self.executions().any(|sent| sent.form == form)
    }

    /// Whether it ran this statement with these values.
    pub fn has_same(&self, other: &Sent) -> bool {
        self.executions()
            .any(|sent| sent.form == other.form && sent.execution.values == other.execution.values)
    }

    pub fn has_a_read(&self) -> bool {
        self.executions().any(|sent| is_read(sent.statement()))
    }

    /// In order, and with repeats.
    pub fn forms(&self) -> Vec<u64> {
        let mut forms: Vec<u64> = self.executions().map(|sent| sent.form).collect();
        forms.sort_unstable();
        forms
    }

    pub fn only(mut self, is_wanted: impl Fn(&Sent) -> bool) -> Self {
        self.0.retain(|step| is_wanted(&step.sent));
        self
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    /// The same statements, and for the same rows as far as their values are steady.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let fits = |(step, partner): (&Step, Option<usize>)| {
            let partner = partner.map(|place| &other.0[place]);
            partner.is_some_and(|it| {
                !(it.is_stable && step.is_stable) || it.sent.execution.values == step.sent.execution.values
            })
        };
        self.0.len() == other.0.len() && self.0.iter().zip(self.partners(other)).all(fits)
    }

    /// What both ran.
    pub fn common(&self, other: &Self) -> Self {
        let paired = self.0.iter().zip(self.partners(other));
        let shared = paired.filter_map(|(step, partner)| {
            let partner = &other.0[partner?];
            let is_stable = step.is_stable
                && partner.is_stable
                && partner.sent.execution.values == step.sent.execution.values;
            Some(Step { is_stable, ..step.clone() })
        });
        Self(shared.collect())
    }

    pub fn without(&self, other: &Self) -> Self {
        let paired = self.0.iter().zip(self.partners(other));
        Self(paired.filter(|(_, partner)| partner.is_none()).map(|(step, _)| step.clone()).collect())
    }

    /// What most of them ran. A few may have met a worker that was still cold, an expiry or a timer.
    pub fn usual(all: &[Self]) -> Self {
        let votes = |work: &&Self| all.iter().filter(|other| other.forms() == work.forms()).count();
        let Some(commonest) = all.iter().max_by_key(|work| (votes(work), std::cmp::Reverse(work.0.len())))
        else {
            return Self::default();
        };
        let is_usual = |sent: &Sent| 2 * all.iter().filter(|work| work.has(sent.form)).count() > all.len();
        let alike = all.iter().filter(|work| work.forms() == commonest.forms());
        alike.fold(commonest.clone(), |usual, work| usual.common(work)).only(is_usual)
    }

    /// The executions that are this step's, among all of the work.
    pub fn select(&self, step: &Step) -> Selection {
        let form = step.sent.form;
        let others = self.0.iter().filter(|other| other.sent.form == form && other.sent.id != step.sent.id);
        let values = match others.clone().next() {
            Some(_) if step.is_stable => Values::Only(step.sent.execution.values),
            _ => {
                Values::Except(others.filter(|it| it.is_stable).map(|it| it.sent.execution.values).collect())
            }
        };
        let selection = Selection { form, values, times: 1 };
        Selection {
            times: self.executions().filter(|sent| selection.has(sent)).count().max(1) as u64,
            ..selection
        }
    }

    /// For each step, the one of the other's that it pairs with: by its values if it can, and else by its form.
    fn partners(&self, other: &Self) -> Vec<Option<usize>> {
        let mut partners = vec![None; self.0.len()];
        let mut is_taken = vec![false; other.0.len()];
        for needs_values in [true, false] {
            for (sent, partner) in
                self.executions().zip(&mut partners).filter(|(_, partner)| partner.is_none())
            {
                *partner = other.executions().zip(&is_taken).position(|(theirs, is_taken)| {
                    !is_taken
                        && theirs.form == sent.form
                        && (!needs_values || theirs.execution.values == sent.execution.values)
                });
                partner.iter().for_each(|place| is_taken[*place] = true);
            }
        }
        partners
    }
}

/// The first execution of each statement.
pub fn distinct<'a>(executions: impl Iterator<Item = &'a Sent>) -> Vec<&'a Sent> {
    let mut seen = HashSet::new();
    executions.filter(|sent| seen.insert(sent.form)).collect()
}
