//! Reports: as JSON and as a table; merged from many, or side by side in a study, on a page and
//! for a spreadsheet.

mod csv;
mod figures;
mod page;
mod paper;
mod run;
mod saved;
mod setup;
mod study;
mod table;

pub(crate) use self::{
    csv::{Rows, to_csv},
    figures::Recovery,
    page::to_html,
    run::{Measurements, Report},
    saved::Saved,
    setup::Setup,
    study::Study,
    table::Table,
};

/// The version of the JSON layout.
const FORMAT: u64 = 1;
