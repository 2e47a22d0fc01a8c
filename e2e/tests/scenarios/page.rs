//! The HTML report in real Chromium. Screenshots are left with the logs.

use std::process::Command;

use evenkeel_e2e::paths;
use evenkeel_e2e::prelude::*;
use evenkeel_e2e::process::run;

use crate::files::skewed_snapshot;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(two_hundred_brokers_fit_a_phone_and_a_desk_in_both_themes).extras()]
}

const HOSTILE: &str = "<script>document.title='run'</script>";

/// The report runs no script, so a frame around it takes the measurements.
const FRAME: &str = r#"<body style="margin: 0"><iframe src="report.html" style="border: 0; width: WIDTHpx; height: 1600px"
onload="
  const page = this.contentDocument, style = this.contentWindow.getComputedStyle(page.body);
  const brightness = colour => colour.match(/\d+/g).slice(0, 3).reduce((sum, part) => sum + +part, 0) / 3;
  const charts = [...page.querySelectorAll('svg')];
  document.title = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: brightness(style.backgroundColor),
    ink: brightness(style.color),
    charts: charts.length,
    narrowest: Math.min(...charts.map(chart => chart.getBoundingClientRect().width)),
    columns: Math.min(...charts.map(chart => chart.querySelectorAll('.inside, .outside').length)),
    loaders: page.querySelectorAll('script, link, [src]').length,
    nameIsText: page.body.textContent.includes('document.title'),
  })"></iframe>"#;

fn two_hundred_brokers_fit_a_phone_and_a_desk_in_both_themes(lab: &Lab) -> Result<()> {
    lab.file("snapshot.json", skewed_snapshot(HOSTILE, 200, 3_000).to_string())?;
    lab.file("report.html", lab.cli(&["plan", "--snapshot", "snapshot.json", "--output", "html"])?.success()?)?;
    for (name, width, dark) in [("phone-dark", 360, true), ("desk-light", 1280, false)] {
        let frame = lab.file("frame.html", FRAME.replace("WIDTH", &width.to_string()))?;
        let mut chromium = Command::new("chromium");
        // Its sandbox does not start as root, which is how containers run tests. It resolves no name.
        chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]);
        chromium.args([
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--disable-background-networking",
        ]);
        chromium.arg(format!("--user-data-dir={}", lab.path(name)?.display()));
        chromium.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
        chromium.arg(format!("--screenshot={}", paths::logs()?.join(format!("report-{name}.png")).display()));
        let dom = run(chromium.arg(format!("--window-size={width},1600")).arg(frame))?.success()?;
        let title = dom.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
        let seen: Value = serde_json::from_str(title.with_context(|| format!("no measurements in {dom}"))?.0)?;
        let figure = |key: &str| seen[key].as_f64().unwrap_or(f64::NAN);
        ensure!(figure("overflow") == 0.0, "{name}: the page scrolls sideways: {seen}");
        ensure!(figure("charts") == 10.0 && figure("columns") == 200.0, "{name}: a chart or broker is missing: {seen}");
        ensure!(figure("narrowest") >= 200.0, "{name}: a broker has less than a pixel: {seen}");
        let contrast = figure("ink") - figure("background");
        ensure!(if dark { contrast > 150.0 } else { contrast < -150.0 }, "{name}: wrong theme: {seen}");
        ensure!(figure("loaders") == 0.0 && seen["nameIsText"] == true, "{name}: a name became markup: {seen}");
    }
    Ok(())
}
