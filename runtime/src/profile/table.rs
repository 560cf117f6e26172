//! The profile of a whole job.

use std::cmp::Reverse;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Tally, Vote};

/// The call of the row for the time between calls.
pub const OUTSIDE: &str = "outside";
const TOP_ROWS: usize = 8;

/// The calls at one site, over some ranks.
#[derive(Serialize, Deserialize)]
pub struct Total {
    site: String,
    call: String,
    ranks: usize,
    calls: u64,
    bytes: u64,
    ns: u64,
    least_ns: u64,
    rank_of_least: usize,
    most_ns: u64,
    rank_of_most: usize,
    awaited_peer: usize,
    lead_ns: u64,
}

#[derive(Serialize)]
pub struct Row {
    site: String,
    call: String,
    ranks: usize,
    calls: u64,
    bytes: u64,
    min_s: f64,
    mean_s: f64,
    max_s: f64,
    slowest_rank: usize,
}

impl Total {
    pub(super) fn of(
        rank: usize,
        site: String,
        call: &str,
        Tally { calls, bytes, time: ns, awaited }: Tally,
    ) -> Self {
        Self {
            site,
            call: call.into(),
            ranks: 1,
            calls,
            bytes,
            ns,
            least_ns: ns,
            rank_of_least: rank,
            most_ns: ns,
            rank_of_most: rank,
            awaited_peer: awaited.peer,
            lead_ns: awaited.lead,
        }
    }

    fn add(&mut self, other: &Self) {
        self.ranks += other.ranks;
        self.calls += other.calls;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.ns = self.ns.saturating_add(other.ns);
        (self.least_ns, self.rank_of_least) =
            (self.least_ns, self.rank_of_least).min((other.least_ns, other.rank_of_least));
        (self.most_ns, self.rank_of_most) =
            (self.most_ns, self.rank_of_most).max((other.most_ns, other.rank_of_most));
        let mut vote = Vote { peer: self.awaited_peer, lead: self.lead_ns };
        vote.add(Vote { peer: other.awaited_peer, lead: other.lead_ns });
        (self.awaited_peer, self.lead_ns) = (vote.peer, vote.lead);
    }

    /// The rank that the others wait for. In a call it comes last, and so spends the least time.
    fn slowest_rank(&self) -> usize {
        if self.call == OUTSIDE {
            self.rank_of_most
        } else if self.lead_ns > self.ns / 2 {
            self.awaited_peer
        } else {
            self.rank_of_least
        }
    }
}

pub fn condense(totals: &mut Vec<Total>) {
    totals.sort_by(|a, b| (&a.site, &a.call).cmp(&(&b.site, &b.call)));
    totals.dedup_by(|next, kept| {
        let is_same = (&next.site, &next.call) == (&kept.site, &kept.call);
        if is_same {
            kept.add(next);
        }
        is_same
    });
}

/// The calls by their time over all ranks, and then the time outside.
pub fn rows(mut totals: Vec<Total>) -> Vec<Row> {
    totals.sort_by_key(|total| (total.call == OUTSIDE, Reverse(total.ns)));
    let row = |total: Total| {
        let slowest_rank = total.slowest_rank();
        let Total { site, call, ranks, calls, bytes, .. } = total;
        let [min_s, mean_s, max_s] =
            [total.least_ns, total.ns / ranks as u64, total.most_ns].map(|ns| ns as f64 / 1e9);
        // A spreadsheet would take such a name for a formula.
        let site =
            if site.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("./{site}") } else { site };
        Row { site, call, ranks, calls, bytes, min_s, mean_s, max_s, slowest_rank }
    };
    totals.into_iter().map(row).collect()
}

pub fn write(file: &Path, rows: &[Row]) -> csv::Result<()> {
    let mut writer = csv::Writer::from_path(file)?;
    rows.iter().try_for_each(|row| writer.serialize(row))?;
    Ok(writer.flush()?)
}

/// Lines for a terminal, each after a line end.
pub fn top(rows: &[Row]) -> String {
    let shown = rows[..rows.len() - 1].iter().take(TOP_ROWS).chain(rows.last());
    let lines = shown.map(|Row { site, call, ranks, calls, min_s, mean_s, max_s, slowest_rank, .. }| {
        let times = format!("{min_s:10.4} {mean_s:10.4} {max_s:10.4}");
        format!("\n{times} {slowest_rank:12} {ranks:6} {calls:11}  {call} {site}").trim_end().to_owned()
    });
    format!(
        "\n     min_s     mean_s      max_s slowest_rank  ranks       calls  call{}",
        String::from_iter(lines)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank gives its time, and the peer that it waited for.
    fn slowest(call: &str, times: &[(usize, u64, Option<usize>)]) -> usize {
        let total = |&(rank, ns, peer): &(usize, u64, Option<usize>)| {
            let awaited = peer.map_or(Vote::default(), |peer| Vote { peer, lead: ns });
            Total::of(rank, "a.rs:1".into(), call, Tally { calls: 1, bytes: 0, time: ns, awaited })
        };
        let mut totals = Vec::from_iter(times.iter().map(total));
        condense(&mut totals);
        assert_eq!((totals.len(), totals[0].ranks), (1, times.len()));
        rows(totals)[0].slowest_rank
    }

    #[test]
    fn the_slowest_rank_is_the_one_that_others_wait_for() {
        assert_eq!(slowest("allreduce", &[(0, 90, None), (1, 80, None), (2, 3, None)]), 2);
        assert_eq!(slowest(OUTSIDE, &[(0, 9, None), (1, 80, None), (2, 3, None)]), 1);
        assert_eq!(
            slowest("recv", &[(0, 90, Some(3)), (1, 80, Some(3)), (2, 70, Some(3))]),
            3,
            "a slow server"
        );
        assert_eq!(slowest("recv", &[(0, 90, Some(2)), (1, 2, Some(0)), (2, 80, Some(1))]), 1, "a ring");
    }

    #[test]
    fn no_site_is_a_formula() {
        let total = Total::of(0, "=1+1.rs:7".into(), "send", Tally::default());
        assert_eq!(rows(vec![total])[0].site, "./=1+1.rs:7");
    }
}
