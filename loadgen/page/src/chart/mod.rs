//! Charts as inline SVG, complete without the script. The script knows no units or scales: it is
//! given positions and finished text, and zooms by changing the view of what is drawn here.

mod axis;
mod content;
mod figure;
mod readings;
mod svg;

pub use axis::{Axis, Scale};
pub use content::{Cell, Chart, Dot, Line, Marks, Point, Span, Width, share_scale};
pub use figure::figure;
