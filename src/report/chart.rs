//! One goal's loads before and after a plan, as columns against their bands.

use maud::{Markup, html};

use super::content::{in_band, percent};
use crate::model::{
    ids::some_of,
    plan::{BrokerOutcome, GoalOutcome},
    rules::Goal,
};

/// With more brokers than this their ids no longer fit, so they are ranked, and only the ends are named.
const MOST_LABELS: usize = 16;
/// Longer rows of ids are turned on their side.
const MOST_DIGITS: usize = 24;

pub fn legend() -> Markup {
    html! {
        p.legend {
            span { i.band {} "band around the fair share" }
            span { i.inside {} "in the band" }
            span { i.outside {} "outside it" }
            span { i.short {} "shortfall" }
        }
    }
}

pub fn before_and_after(outcome: &GoalOutcome) -> Markup {
    let goal = outcome.goal;
    let top = outcome.brokers.iter().flat_map(|b| [b.before, b.after, b.high]).fold(f64::MIN_POSITIVE, f64::max);
    let mut brokers: Vec<_> = outcome.brokers.iter().collect();
    let ranked = brokers.len() > MOST_LABELS;
    if ranked {
        brokers.sort_by(|a, b| b.high.total_cmp(&a.high).then(b.before.total_cmp(&a.before)));
    }
    let panel = Panel { goal, brokers: &brokers, top };
    html! {
        figure {
            figcaption {
                strong { (goal) }
                span { "0 to " (goal.format(top)) @if ranked { ", " (brokers.len()) " brokers, ranked by load before" } }
            }
            (panel.draw("Before", outcome.skew_before_percent, |broker| broker.before))
            (panel.draw("After", outcome.skew_after_percent, |broker| broker.after))
        }
    }
}

struct Panel<'a> {
    goal: Goal,
    brokers: &'a [&'a BrokerOutcome],
    top: f64,
}

impl Panel<'_> {
    fn draw(&self, name: &str, skew: f64, load: fn(&BrokerOutcome) -> f64) -> Markup {
        let Self { goal, brokers, top } = *self;
        let inside = |broker: &BrokerOutcome| in_band(load(broker), broker.low, broker.high);
        let outside: Vec<_> = brokers.iter().filter(|broker| !inside(broker)).map(|broker| broker.broker).collect();
        let verdict = match outside[..] {
            [] => "all in band".to_owned(),
            // A lone id would read as a count.
            [broker] => format!("outside: broker {broker}"),
            _ => format!("outside: {}", some_of(outside)),
        };
        let height = |value: f64| format!("{:.2}", 100.0 * value / top);
        let labelled = brokers.len() <= MOST_LABELS;
        let digits = brokers.iter().map(|broker| broker.broker.to_string().len()).max().unwrap_or(0);
        // Gaps narrower than a pixel would only make the columns shimmer.
        let gap = if brokers.len() <= 40 { 0.15 } else { 0.0 };
        html! {
            div.panel {
                p { b { (name) } " " (percent(skew)) " off" br; (verdict) }
                svg viewBox={ "0 0 " (brokers.len()) " 100" } preserveAspectRatio="none" role="img"
                    aria-label={ (goal) ", " (name) ": " (verdict) } {
                    @for (x, broker) in brokers.iter().enumerate() {
                        g {
                            title {
                                "Broker " (broker.broker) ": " (goal.format(load(broker)))
                                " (band " (goal.format(broker.low)) " to " (goal.format(broker.high)) ")"
                            }
                            rect class=(if inside(broker) { "inside" } else { "outside" })
                                x=(x as f64 + gap) width=(1.0 - 2.0 * gap)
                                y=(height(top - load(broker))) height=(height(load(broker))) {}
                            @if !inside(broker) && load(broker) < broker.low {
                                rect.short x=(x as f64 + gap) width=(1.0 - 2.0 * gap)
                                    y=(height(top - broker.low)) height=(height(broker.low - load(broker))) {}
                            }
                            rect.band x=(x) width="1"
                                y=(height(top - broker.high)) height=(height(broker.high - broker.low)) {}
                        }
                    }
                }
                div.ids.ends[!labelled].sideways[labelled && digits * brokers.len() > MOST_DIGITS] {
                    @for (x, broker) in brokers.iter().enumerate() {
                        @if labelled || x == 0 || x + 1 == brokers.len() {
                            span.bad[!inside(broker)] { @if !labelled { "broker " } (broker.broker) }
                        }
                    }
                }
            }
        }
    }
}
