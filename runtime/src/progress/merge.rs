//! Brings a table from all ranks to rank 0, outside any team's order of collectives.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Runtime;
use crate::job;
use crate::memory::{Source, Span};
use crate::protocol::{Awaited, Context, Element, Envelope, Pattern, Sender, census};

fn encode<Row: Serialize>(rows: &[Row]) -> csv::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize(row))?;
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

impl Runtime {
    /// Each rank adds its children's rows to its own and condenses them. Rank 0 gets the result.
    pub fn merge_rows<Row: Serialize + DeserializeOwned>(
        &mut self,
        what: &'static str,
        mut rows: Vec<Row>,
        condense: fn(&mut Vec<Row>),
    ) -> Option<Vec<Row>> {
        let (rank, size) = (self.engine.transfers.rank, self.engine.watchdog.hosts.size());
        let fail = |error| -> ! { job::abort(format_args!("{what} is damaged: {error}")) };
        // No collective has this tag.
        let envelope = Envelope { tag: Context::COLLECTIVE.qualify(0), element: Element::BYTES };
        self.engine.watchdog.collective = (Context::WORLD, what);
        for child in census::children(rank, size) {
            let pattern = Pattern::of_collective(child, envelope);
            let found =
                self.wait_for(Awaited::Other(what, Some(child)), |runtime| runtime.engine.probe(pattern));
            let mut text = vec![0u8; found.bytes];
            _ = self.receive(pattern, Element::BYTES, Span::of_mut(&mut text));
            let theirs = csv::Reader::from_reader(&text[..]).into_deserialize();
            rows.extend(theirs.map(|row| row.unwrap_or_else(|error| fail(error))));
            condense(&mut rows);
        }
        let Some(parent) = census::parent(rank) else { return Some(rows) };
        let text = encode(&rows).unwrap_or_else(|error| fail(error));
        self.send(parent, envelope, Source::of(&text), Sender::Waits, self.engine.watchdog.site, |_| ());
        None
    }
}
