//! Draws line charts as SVG. Their text is not escaped, so it must be constant text or numbers.

const SIZE: (f64, f64) = (440.0, 250.0);
/// The coordinates of the lowest and the highest value, on the x axis and on the y axis.
const ACROSS: (f64, f64) = (58.0, 416.0);
const UP: (f64, f64) = (210.0, 10.0);
/// Values that differ by more than this factor get a logarithmic axis.
const WIDE: f64 = 30.0;
/// A line with more points than this is drawn without dots.
const MAX_DOTS: usize = 16;

/// A chart with any number of lines. The y axis adapts to their values.
pub struct Chart {
    pub title: &'static str,
    pub x_title: &'static str,
    /// Values with their labels, in rising order. The axis runs from the first to the last.
    pub x_ticks: Vec<(f64, String)>,
    pub y_label: fn(f64) -> String,
    pub lines: Vec<Curve>,
}

/// One line of a chart.
pub struct Curve {
    /// The index of the line's URL, which selects its colour.
    pub index: usize,
    pub is_dashed: bool,
    pub points: Vec<(f64, f64)>,
}

struct Axis {
    ticks: Vec<f64>,
    is_logarithmic: bool,
    ends: (f64, f64),
}

impl Chart {
    /// The chart as a `figure` element.
    pub fn to_html(&self) -> String {
        let Self { title, x_title, .. } = self;
        let values: Vec<f64> = self.lines.iter().flat_map(|line| &line.points).map(|point| point.1).collect();
        if values.is_empty() {
            return format!(
                "<figure><figcaption>{title}</figcaption><p>No request was answered.</p></figure>"
            );
        }
        let ticks = self.x_ticks.iter().map(|tick| tick.0).collect();
        let x = Axis { ticks, is_logarithmic: false, ends: ACROSS };
        let y = Axis::around(&values);
        let scale = if y.is_logarithmic { " <small>logarithmic</small>" } else { "" };
        let lines: String = self.lines.iter().map(|line| self.line(line, &x, &y)).collect();
        format!(
            "<figure><figcaption>{title}{scale}</figcaption>\
             <svg viewBox='0 0 {} {}' role='img' aria-label='{title}'>{}\
             <text x='{}' y='{}' text-anchor='middle'>{x_title}</text>{lines}</svg></figure>\n",
            SIZE.0,
            SIZE.1,
            self.grid(&x, &y),
            ACROSS.0.midpoint(ACROSS.1),
            SIZE.1 - 4.0,
        )
    }

    fn grid(&self, x: &Axis, y: &Axis) -> String {
        let rows = y.ticks.iter().map(|value| {
            let (at, label) = (y.scale(*value), (self.y_label)(*value));
            format!(
                "<path class='grid' d='M{} {at:.1}H{}'/><text x='{}' y='{at:.1}' dy='4' text-anchor='end'>{label}</text>",
                ACROSS.0,
                ACROSS.1,
                ACROSS.0 - 6.0
            )
        });
        let columns = self.x_ticks.iter().map(|(value, label)| {
            let at = x.scale(*value);
            format!(
                "<path class='grid' d='M{at:.1} {0}v4'/><text x='{at:.1}' y='{0}' dy='17' text-anchor='middle'>{label}</text>",
                UP.0
            )
        });
        rows.chain(columns).collect()
    }

    fn line(&self, line: &Curve, x: &Axis, y: &Axis) -> String {
        let points = || line.points.iter().map(|point| (x.scale(point.0), y.scale(point.1), point.1));
        let path: Vec<_> = points().map(|(x, y, _)| format!("{x:.1},{y:.1}")).collect();
        let dots = points().filter(|_| path.len() <= MAX_DOTS).map(|(x, y, value)| {
            format!("<circle cx='{x:.1}' cy='{y:.1}' r='3'><title>{}</title></circle>", (self.y_label)(value))
        });
        let dots: String = dots.collect();
        let dashed = if line.is_dashed { " dashed" } else { "" };
        format!("<g class='url{}{dashed}'><polyline points='{}'/>{dots}</g>", line.index, path.join(" "))
    }
}

impl Axis {
    fn around(values: &[f64]) -> Self {
        let least = values.iter().copied().fold(f64::INFINITY, f64::min);
        let most = values.iter().copied().fold(0.0, f64::max);
        let is_logarithmic = least > 0.0 && most > WIDE * least;
        let ticks = if is_logarithmic {
            (least.log10().floor() as i32..=most.log10().ceil() as i32)
                .map(|power| 10_f64.powi(power))
                .collect()
        } else {
            round_ticks(most)
        };
        Self { ticks, is_logarithmic, ends: UP }
    }

    fn scale(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let [first, last] = [self.ticks[0], self.ticks[self.ticks.len() - 1]].map(scaled);
        self.ends.0 + (self.ends.1 - self.ends.0) * (scaled(value) - first) / (last - first)
    }
}

/// Up to six round numbers, from zero to `most` or just above.
pub fn round_ticks(most: f64) -> Vec<f64> {
    let most = if most > 0.0 { most } else { 1.0 };
    let power = 10_f64.powf((most / 5.0).log10().floor());
    let step = power * [1.0, 2.0, 5.0].into_iter().find(|step| 5.0 * step * power >= most).unwrap_or(10.0);
    (0..=(most / step).ceil() as u32).map(|tick| f64::from(tick) * step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_lies_on_its_axis() {
        for values in [&[0.0][..], &[0.001], &[7.0, 7.0], &[0.0, 9e6], &[0.05, 31_000.0], &[1.0, 1000.0]] {
            let axis = Axis::around(values);
            assert!((2..=9).contains(&axis.ticks.len()), "{:?}", axis.ticks);
            for value in values {
                assert!((UP.1 - 0.01..=UP.0 + 0.01).contains(&axis.scale(*value)), "{value} of {values:?}");
            }
        }
        assert_eq!(round_ticks(83.0), [0.0, 20.0, 40.0, 60.0, 80.0, 100.0]);
        assert_eq!(Axis::around(&[2.0, 900.0]).ticks, [1.0, 10.0, 100.0, 1000.0]);
    }
}
