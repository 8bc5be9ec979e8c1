//! Joins a line to the one just before it, where it only finishes that one's thought.

use locklab_models::notes::Outcome;
use locklab_sim::CallRole;

use super::{Line, MOMENT, Mark, Trace};
use crate::base::text::listed;
use crate::story::trace::Kind;

/// With so many lines of story, a usual report fits in 30.
const LINES_WANTED: usize = 14;
/// The longest line that is made to save one.
const LETTERS_MAX: usize = 170;

/// In a long story, a request's calls to one server share a line if nothing comes between them. The shortest go first.
pub(super) fn shorten(trace: Trace<'_>, mut lines: Vec<Line>) -> Vec<Line> {
    let is_plain = |line: &Line| {
        let event = trace.event(line);
        line.mark == Mark::Plain
            && event.operation.is_none()
            && matches!(&event.kind, Kind::Call(call) if call.role != CallRole::NamedLock)
            && trace
                .exchanges(line)
                .all(|call| call.reply.is_some() && !call.overtaken)
    };
    let letters = |pair: &[Line]| {
        let are_alike = trace.event(&pair[0]).same_actor(trace.event(&pair[1]))
            && pair[0].peers == pair[1].peers
            && trace.is_near(pair[0].place, pair[1].place);
        let letters = pair[0].text.len() + pair[1].text.len();
        (are_alike && pair.iter().all(is_plain) && letters <= LETTERS_MAX).then_some(letters)
    };
    while lines.len() > LINES_WANTED {
        let pairs = lines.windows(2).enumerate();
        let Some((_, first)) = pairs
            .filter_map(|(nth, pair)| Some((letters(pair)?, nth)))
            .min()
        else {
            break;
        };
        let later = lines.remove(first + 1);
        lines[first].append(later);
    }
    lines
}

pub(super) fn join_neighbours(trace: Trace<'_>, lines: Vec<Line>) -> Vec<Line> {
    let mut kept: Vec<Line> = Vec::new();
    for mut line in lines {
        let event = trace.event(&line);
        // That a request succeeds takes no time, whoever else acts before it hears.
        if matches!(event.kind, Kind::Answered(Outcome::Succeeded, false))
            && let Some(own) = trace.last_own(&kept, &line)
            && trace.is_near(kept[own].place, line.place)
        {
            kept[own].append(line);
            continue;
        }
        let Some(last) = kept
            .last_mut()
            .filter(|last| trace.events[line.place].at - trace.events[last.place].at < MOMENT)
        else {
            kept.push(line);
            continue;
        };
        let before = trace.event(last);
        let finishes = match &event.kind {
            Kind::Answered(..) | Kind::Settled(_) | Kind::Caught(..) => true,
            Kind::Incident(_) => last.mark == Mark::Fault,
            _ => {
                trace.is_only(&line, &[CallRole::Commit, CallRole::Rollback])
                    && before.exchange().is_some()
                    && last.peers == line.peers
            }
        };
        if finishes && before.same_actor(event) {
            // Otherwise it would read as the commit's own failure.
            if matches!(event.kind, Kind::Answered(Outcome::Failed(_), _))
                && trace
                    .exchanges(last)
                    .last()
                    .is_some_and(|call| call.role == CallRole::Commit && call.is_done())
            {
                line.text = format!("in a later step, {}", line.text);
            }
            last.append(line);
        } else if line.mark == Mark::Loss
            && (last.mark, &last.text) == (line.mark, &line.text)
            && before.node != event.node
        {
            last.peers.push(event.node);
            last.absorb(line);
        } else {
            kept.push(line);
        }
    }
    for line in kept
        .iter_mut()
        .filter(|line| line.mark == Mark::Loss && !line.peers.is_empty())
    {
        line.text += &format!(
            "; so too on {}",
            listed(line.peers.iter().map(|peer| trace.setup.name(*peer)))
        );
    }
    kept
}
