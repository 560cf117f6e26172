//! Draws layers on two axes as SVG, with a legend below.

mod axis;

pub use axis::Axis;
use plotters::coord::Shift;
use plotters::prelude::*;
pub use plotters::style::RGBColor as Colour;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Result;

/// Okabe and Ito's colours, which colour-blind readers can tell apart, with a wine red for their pale yellow.
pub const COLOURS: [Colour; 8] = [
    Colour(0x00, 0x72, 0xb2),
    Colour(0xd5, 0x5e, 0x00),
    Colour(0x00, 0x9e, 0x73),
    Colour(0xcc, 0x79, 0xa7),
    Colour(0xe6, 0x9f, 0x00),
    Colour(0x56, 0xb4, 0xe9),
    Colour(0x00, 0x00, 0x00),
    Colour(0x88, 0x22, 0x55),
];
pub const GREY: Colour = Colour(0x77, 0x77, 0x77);

// Twice the size at which a figure is shown, because plotters rounds to whole pixels.
const WIDTH: u32 = 1120;
const HEIGHT: u32 = 740;
const LINE_HEIGHT: u32 = 38;
const MARGIN: i32 = 24;
const FONT: f64 = 29.0;
/// The room for an average letter. Without the reader's font, nothing better is known.
const LETTER_WIDTH: usize = 13;

/// On the axes' scales.
pub type Place = (f64, f64);
type Pixel = (i32, i32);
type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy)]
pub enum Mark {
    /// A polygon, by its index. Shapes tell series apart where colours can't, as in print.
    Solid(usize, Colour),
    Hollow(usize, Colour),
    Cross,
    Ring,
    Line(Colour),
    Swatch(Colour),
    /// For a remark in the legend.
    Blank,
}

pub enum Layer {
    Line(Vec<Place>, Colour),
    /// The outline of a pale area.
    Band(Vec<Place>, Colour),
    Mark(Place, Mark),
    /// One cell of two [`Axis::cells`].
    Cell(Place, Colour),
    /// Lines of text, centred.
    Text(Place, String),
}

pub struct Plot {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    /// The lowest first.
    pub layers: Vec<Layer>,
    pub legend: Vec<(Mark, String)>,
}

impl Plot {
    pub fn new(title: String, x: Axis, y: Axis) -> Self {
        Self { title, x, y, layers: Vec::new(), legend: Vec::new() }
    }

    /// Adds a line through marks, in the next style, with its entry in the legend.
    pub fn series(&mut self, name: &str, places: Vec<Place>) -> Colour {
        let style = self.legend.len();
        let colour = COLOURS[style % COLOURS.len()];
        let mark = Mark::Solid(style, colour);
        self.layers.push(Layer::Line(places.clone(), colour));
        // On a denser line the marks would merge.
        let step = places.len().div_ceil(64).max(1);
        self.layers.extend(places.into_iter().step_by(step).map(|place| Layer::Mark(place, mark)));
        self.legend.push((mark, name.into()));
        colour
    }

    pub fn svg(&self) -> Result<String> {
        let widest = self.legend.iter().map(|(_, name)| name.chars().count()).max().unwrap_or(0);
        let columns = ((WIDTH as usize - 48) / (widest * LETTER_WIDTH + 70)).clamp(1, 4);
        let height = HEIGHT + LINE_HEIGHT * self.legend.len().div_ceil(columns) as u32 + 8;
        let mut svg = String::new();
        {
            let canvas = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
            canvas.fill(&WHITE)?;
            write(&canvas, &shortened(&self.title), (MARGIN, 30), HPos::Left, FontStyle::Bold)?;
            self.draw_layers(&canvas)?;
            for (index, (mark, name)) in self.legend.iter().enumerate() {
                let x = MARGIN + 16 + (index % columns * (WIDTH as usize - 48) / columns) as i32;
                let y = (HEIGHT + LINE_HEIGHT * (index / columns) as u32 + LINE_HEIGHT / 2) as i32;
                draw_mark(&canvas, (x, y), *mark)?;
                write(&canvas, &shortened(name), (x + 26, y), HPos::Left, FontStyle::Normal)?;
            }
            canvas.present()?;
        }
        Ok(svg)
    }

    fn draw_layers(&self, canvas: &Canvas) -> Result<()> {
        let (area, _) = canvas.split_vertically(HEIGHT);
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .margin_top(64)
            .margin_right(48)
            .x_label_area_size(86)
            .y_label_area_size(196)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        let mut mesh = chart.configure_mesh();
        if self.layers.iter().any(|layer| matches!(layer, Layer::Cell(..))) {
            mesh.disable_mesh();
        }
        mesh.x_desc(&self.x.title)
            .y_desc(&self.y.title)
            .label_style(("sans-serif", FONT))
            .bold_line_style(BLACK.mix(0.12).stroke_width(2))
            .axis_style(GREY.stroke_width(2))
            .draw()?;

        let pixel = |place: &Place| chart.backend_coord(place);
        let pixels = |places: &[Place]| Vec::from_iter(places.iter().map(pixel));
        for layer in &self.layers {
            match layer {
                Layer::Line(places, colour) => {
                    canvas.draw(&PathElement::new(pixels(places), colour.stroke_width(3)))?
                }
                Layer::Band(places, colour) => {
                    canvas.draw(&Polygon::new(pixels(places), colour.mix(0.14)))?
                }
                Layer::Mark(place, mark) => draw_mark(canvas, pixel(place), *mark)?,
                Layer::Cell((x, y), colour) => {
                    let [(left, a), (right, b)] =
                        [(x - 0.5, y - 0.5), (x + 0.5, y + 0.5)].map(|corner| pixel(&corner));
                    let gap = if right - left > 24 { 2 } else { 0 };
                    let corners = [(left + gap, a.min(b) + gap), (right - gap, a.max(b) - gap)];
                    canvas.draw(&Rectangle::new(corners, colour.filled()))?;
                }
                Layer::Text(place, text) => {
                    let (x, y) = pixel(place);
                    let top = y - 15 * (text.lines().count() as i32 - 1);
                    for (line, y) in text.lines().zip((top..).step_by(30)) {
                        write(canvas, line, (x, y), HPos::Center, FontStyle::Normal)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Keeps both ends, since the end of a name is what tells runs apart.
fn shortened(text: &str) -> String {
    let letters = Vec::from_iter(text.chars());
    match letters.len() {
        ..=76 => text.into(),
        count => letters[..44].iter().chain(&['…']).chain(&letters[count - 30..]).collect(),
    }
}

fn write(canvas: &Canvas, text: &str, at: Pixel, align: HPos, weight: FontStyle) -> Result<()> {
    let style = TextStyle::from(FontDesc::new(FontFamily::SansSerif, FONT, weight));
    Ok(canvas.draw_text(text, &style.pos(Pos::new(align, VPos::Center)), at)?)
}

fn draw_mark(canvas: &Canvas, (x, y): Pixel, mark: Mark) -> Result<()> {
    const SHAPES: [&[Pixel]; 6] = [
        &[(-3, -7), (3, -7), (7, -3), (7, 3), (3, 7), (-3, 7), (-7, 3), (-7, -3)],
        &[(-7, -7), (7, -7), (7, 7), (-7, 7)],
        &[(0, -10), (9, 7), (-9, 7)],
        &[(0, -10), (10, 0), (0, 10), (-10, 0)],
        &[(0, 10), (9, -7), (-9, -7)],
        &[(10, 0), (-7, 9), (-7, -9)],
    ];
    let around =
        |offsets: &[Pixel]| Vec::from_iter(offsets.iter().map(|(right, down)| (x + right, y + down)));
    let stroke = |offsets: &[Pixel], colour: Colour, width: u32| {
        canvas.draw(&PathElement::new(around(offsets), colour.stroke_width(width)))
    };
    match mark {
        Mark::Solid(shape, colour) => {
            canvas.draw(&Polygon::new(around(SHAPES[shape % SHAPES.len()]), colour))?
        }
        Mark::Hollow(shape, colour) => {
            let corners = SHAPES[shape % SHAPES.len()];
            stroke(&[corners, &corners[..2]].concat(), colour, 3)?;
        }
        // A white edge keeps these two visible on dark cells.
        Mark::Cross => {
            for (colour, width) in [(WHITE, 10), (BLACK, 4)] {
                stroke(&[(-10, -10), (10, 10)], colour, width)?;
                stroke(&[(-10, 10), (10, -10)], colour, width)?;
            }
        }
        Mark::Ring => {
            for (colour, width) in [(WHITE, 8), (BLACK, 3)] {
                canvas.draw(&Circle::new((x, y), 9, colour.stroke_width(width)))?;
            }
        }
        Mark::Blank => {}
        Mark::Line(colour) => stroke(&[(-15, 0), (15, 0)], colour, 4)?,
        Mark::Swatch(colour) => {
            canvas.draw(&Rectangle::new([(x - 13, y - 13), (x + 13, y + 13)], colour.filled()))?
        }
    }
    Ok(())
}
