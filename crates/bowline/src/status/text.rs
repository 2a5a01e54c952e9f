//! `status` for a person.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use super::{NodeStatus, Status, list};

const WIDTH: usize = 80;

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.cluster, self.headline())?;
        if !self.vips.is_empty() {
            writeln!(f)?;
        }
        for vip in &self.vips {
            let place =
                vip.holder.as_ref().map_or("has no holder".into(), |holder| format!("is on {holder}"));
            writeln!(f, "  {} ({}) {place}.", vip.address, vip.name)?;
        }
        if self.vips.iter().any(|vip| vip.holder.is_some()) {
            writeln!(f, "  One node holds a VIP at a time, by design; the others don't show it.")?;
        }

        let header = ["NODE", "ROLE", "ADDRESS", "FOUND AT", "ZONE", "STATE"].map(String::from);
        let rows: Vec<[String; 6]> =
            [header].into_iter().chain(self.nodes.iter().map(|node| self.row(node))).collect();
        let used = (0..6).filter(|column| rows[1..].iter().any(|row| !row[*column].is_empty()));
        let widths: Vec<(usize, usize)> = used
            .map(|column| (column, rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)))
            .collect();
        for row in &rows {
            let cells: String =
                widths.iter().map(|&(column, width)| format!("  {:width$}", row[column])).collect();
            write!(f, "\n{}", cells.trim_end())?;
        }

        let label = if self.is_serving() { "warning" } else { "problem" };
        for problem in &self.problems {
            // Lines after the first quote the cluster file, and keep their shape.
            let (sentence, quoted) = problem.split_once('\n').unwrap_or((problem, ""));
            let options = textwrap::Options::new(WIDTH).subsequent_indent("         ").break_words(false);
            let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
            write!(
                f,
                "\n\n{}",
                format!("{}\n{quoted}", textwrap::fill(&format!("{label}: {sentence}"), options)).trim_end()
            )?;
        }
        Ok(())
    }
}

impl Status {
    fn headline(&self) -> String {
        let state = match (self.has_majority(), self.is_serving(), self.problems.is_empty()) {
            (false, ..) => return "no majority, as far as this node can see.".into(),
            (_, false, _) => "a VIP has no holder",
            (_, _, false) => "working, with warnings",
            _ => "healthy",
        };
        match (self.quorum.tolerates, self.quorum.reachable) {
            (0, 1) => format!("{state}. Depends on its only voter."),
            (0, voters) => format!("{state}. Needs all {voters} voters that answer."),
            (spare, voters) => format!("{state}. Survives the loss of any {spare} of {voters} voters."),
        }
    }

    fn row(&self, node: &NodeStatus) -> [String; 6] {
        let held = self.vips.iter().filter(|vip| vip.holder.as_ref() == Some(&node.name));
        let held: BTreeSet<&str> = held.map(|vip| vip.name.as_str()).collect();
        let state = match (node.cloned, node.reachable) {
            (true, _) => "cloned".into(),
            _ if !held.is_empty() => format!("holds {}", list(held)),
            (_, true) => "up".into(),
            (_, false) => "silent".into(),
        };
        let text = |address: Option<std::net::IpAddr>| {
            address.map(|address| address.to_string()).unwrap_or_default()
        };
        let found_at = if node.name == self.node { "(this node)".into() } else { text(node.found_at) };
        [
            node.name.clone(),
            node.role.to_string(),
            text(node.address),
            found_at,
            node.zone.clone().unwrap_or_default(),
            state,
        ]
    }
}
