//! `spec.execution`.

use jiff::{
    civil::{Time, Weekday},
    tz::TimeZone,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::at_least_a_second;
use crate::{
    api::{
        invalid::{Checked, InvalidPolicy, each, require},
        shapes::TIME_OF_DAY,
        values::{Size, Span},
    },
    model::settings::{Execution, Throttle, Window},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ExecutionSpec {
    /// The rate of copies, for each broker and in each direction. It adapts between its two bounds, and is always on.
    pub throttle: ThrottleSpec,
    /// Copies, or moves on shared storage, at a time in the whole cluster. A partition under 1 MiB counts as its share of
    /// one. Default: 20.
    #[schemars(range(min = 1))]
    pub max_concurrent_moves: Option<u32>,
    /// Copies that one broker may send, and copies that it may receive, at a time. A slow link gets fewer. Default: 5.
    #[schemars(range(min = 1))]
    pub max_moves_per_broker: Option<u32>,
    /// Moves that copy nothing, at a time. Default: 500.
    #[schemars(range(min = 1))]
    pub max_concurrent_leader_changes: Option<u32>,
    /// A move whose new replica makes no progress for this long is cancelled, if that is safe. Default: `30m`.
    pub stall_deadline: Option<Span>,
    /// On shared storage, how long a move keeps its slot after its new leader serves. Also how long a new coordinator
    /// is given where it cannot be asked. Default: `5s`.
    pub warm_up: Option<Span>,
    /// What one plan may copy for balance. It is spent where it helps most. Default: no limit.
    pub max_bytes_per_plan: Option<Size>,
    /// What may be copied in one day of `timeZone`. Repairs and urgent drains ignore it. Default: no limit.
    pub max_bytes_per_day: Option<Size>,
    /// The times at which copies may start. Where they overlap, the first applies. Repairs and urgent drains ignore
    /// them. Default: always.
    #[schemars(length(max = 64))]
    pub windows: Vec<WindowSpec>,
    /// The IANA time zone of the windows and of the day, such as `Europe/Berlin`. Default: `UTC`.
    pub time_zone: Option<String>,
    /// What a GiB costs between zones, in your own currency. Plans then show their price.
    #[serde(rename = "pricePerGiBAcrossZones")]
    #[schemars(range(min = 0))]
    pub price_per_gib_across_zones: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ThrottleSpec {
    /// The highest rate. Default: `50Mi`; in a window, the policy's own.
    pub max_bytes_per_sec: Option<Size>,
    /// The rate below which neither a slow link nor a breached gate takes it. Default: a twentieth of the highest.
    pub min_bytes_per_sec: Option<Size>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WindowSpec {
    /// The days on which it opens. Default: every day.
    #[serde(default)]
    pub days: Vec<Day>,
    /// When it opens, as in `"22:00"`.
    #[schemars(regex(pattern = TIME_OF_DAY))]
    pub start: String,
    /// When it closes. At or before `start`, that is on the next day.
    #[schemars(regex(pattern = TIME_OF_DAY))]
    pub end: String,
    /// The throttle while it is open. Default: the policy's own.
    pub throttle: Option<ThrottleSpec>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl ExecutionSpec {
    pub(super) fn settings(&self) -> Checked<Execution> {
        let default = Execution::default();
        let throttle = self.throttle.settings(default.throttle, "spec.execution.throttle")?;
        let time_zone = self.time_zone.as_deref().map_or(Ok(default.time_zone), |name| {
            let problem = format!("{name:?} is not an IANA time zone, such as Europe/Berlin");
            TimeZone::get(name).map_err(|_| InvalidPolicy::at("spec.execution.timeZone", problem))
        })?;
        Ok(Execution {
            throttle,
            max_concurrent_moves: self.max_concurrent_moves.unwrap_or(default.max_concurrent_moves),
            max_moves_per_broker: self.max_moves_per_broker.unwrap_or(default.max_moves_per_broker),
            max_concurrent_leader_changes: self
                .max_concurrent_leader_changes
                .unwrap_or(default.max_concurrent_leader_changes),
            stall_deadline: at_least_a_second(
                self.stall_deadline,
                default.stall_deadline,
                "spec.execution.stallDeadline",
            )?,
            warm_up: Span::or(self.warm_up, default.warm_up),
            max_bytes_per_day: Size::checked(self.max_bytes_per_day, "spec.execution.maxBytesPerDay")?.map(Size::bytes),
            windows: each(&self.windows, "spec.execution.windows", |window, path| window.settings(throttle, path))?,
            time_zone,
            price_per_gib_across_zones: self.price_per_gib_across_zones,
        })
    }
}

impl ThrottleSpec {
    fn settings(&self, default: Throttle, path: &str) -> Checked<Throttle> {
        let given = Size::checked(self.max_bytes_per_sec, format!("{path}.maxBytesPerSec"))?;
        let Throttle { min, max } = given.map_or(default, |max| Throttle::up_to(max.rate()));
        let min = Size::checked(self.min_bytes_per_sec, format!("{path}.minBytesPerSec"))?.map_or(min, Size::rate);
        require(
            min <= max,
            format!("{path}.minBytesPerSec"),
            format_args!("must not be above the highest rate, {max}"),
        )?;
        Ok(Throttle { min, max })
    }
}

impl WindowSpec {
    fn settings(&self, throttle: Throttle, path: &str) -> Checked<Window> {
        let time = |text: &str, field| {
            let format = if text.matches(':').count() > 1 { "%H:%M:%S" } else { "%H:%M" };
            Time::strptime(format, text).map_err(|error| InvalidPolicy::at(format!("{path}.{field}"), error))
        };
        Ok(Window {
            days: self.days.iter().map(|&day| Weekday::Monday.wrapping_add(day as i64)).collect(),
            start: time(&self.start, "start")?,
            end: time(&self.end, "end")?,
            throttle: self
                .throttle
                .as_ref()
                .map(|own| own.settings(throttle, &format!("{path}.throttle")))
                .transpose()?,
        })
    }
}
