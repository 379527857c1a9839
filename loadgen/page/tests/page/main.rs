//! What the page shows of results that are made up to have known figures.
//! `interop/tests/test_report_page.py` tries it in a browser.

mod charts;
mod page;
mod results;
