//! Small pieces of wording: lists of names, SQL on one line, and the sentences for faults.

use std::time::Duration;

use locklab_sim::{Fault, InjectedFault, RequestId, Setup, Spoken};

use crate::base::text::listed;

/// SQL as people lay it out, on one line. What is between quotes is left alone.
pub(super) fn one_line(sql: &str) -> String {
    let (mut line, mut quoted) = (String::new(), false);
    for c in sql.trim().chars() {
        quoted ^= c == '\'';
        if quoted || !c.is_whitespace() {
            line.push(c);
        } else if !line.ends_with(' ') {
            line.push(' ');
        }
    }
    line
}

/// What a fault does to its victim, who is the sentence's subject. `inside` are the requests in the
/// victim's process.
pub(super) fn struck(
    strike: InjectedFault,
    length: Option<Duration>,
    inside: &[RequestId],
    setup: &Setup,
) -> String {
    let lasting = length.map_or_else(String::new, |length| format!(" for {}", Spoken(length)));
    let names = listed(inside);
    let with = if inside.is_empty() {
        String::new()
    } else {
        format!(", with {names} in it")
    };
    let offset = |micros: i64| Spoken(Duration::from_micros(micros.unsigned_abs()));
    let either = |sign: i64, up: &'static str, down| if sign > 0 { up } else { down };
    match strike {
        InjectedFault::Delay {
            server,
            toward_server: true,
            ..
        } => format!("has its message to {} held up{lasting}", setup.name(server)),
        InjectedFault::Delay { server, .. } => {
            format!("has a message from {} held up{lasting}", setup.name(server))
        }
        InjectedFault::Drop { server, .. } => format!(
            "loses a connection to {}, and whatever was on its way",
            setup.name(server)
        ),
        InjectedFault::Partition {
            from: Some(other), ..
        } => format!("is cut off from {}{lasting}{with}", setup.name(other)),
        InjectedFault::Partition { from: None, .. } => {
            format!("is cut off from the network{lasting}{with}")
        }
        InjectedFault::Pause(_) => format!("pauses{lasting}{with}"),
        InjectedFault::Slow(_) => format!("stalls{lasting}, while its process runs on"),
        InjectedFault::Crash(_) => format!("crashes{with}"),
        InjectedFault::Vanish(_) => format!("dies{with}, and its connections stay open"),
        InjectedFault::Cancel(_) => "is interrupted".to_owned(),
        InjectedFault::Throw(_) => "throws an exception in the middle of its work".to_owned(),
        InjectedFault::Skew { micros, .. } => format!(
            "has a wall clock that is {} {}",
            offset(micros),
            either(micros, "ahead", "behind")
        ),
        InjectedFault::Drift { ppm, .. } => {
            format!(
                "has clocks that run {}% {}",
                (ppm.unsigned_abs() as f64 / 100.0).ceil() / 100.0,
                either(ppm, "fast", "slow")
            )
        }
        InjectedFault::Jump { micros, .. } => format!(
            "has its wall clock stepped {} by {}",
            either(micros, "forward", "back"),
            offset(micros)
        ),
        InjectedFault::Server(_, Fault::Failover) => {
            format!("loses its master, and is out{lasting}")
        }
        InjectedFault::Server(_, Fault::Restart) => format!("restarts, and is out{lasting}"),
        InjectedFault::Server(_, Fault::Evict) => "runs short of memory".to_owned(),
        InjectedFault::Server(_, fault) => format!("suffers the fault {fault}"),
    }
}

/// The end of a fault, where the next lines would not make it plain.
pub(super) fn healed(strike: InjectedFault) -> Option<&'static str> {
    match strike {
        InjectedFault::Pause(_) => Some("resumes, unaware that time has passed"),
        InjectedFault::Slow(_) => Some("goes on"),
        InjectedFault::Partition { .. } => Some("is reachable again"),
        _ if kills(strike) => Some("starts again"),
        _ => None,
    }
}

/// Whether the requests in its victim die.
pub(super) fn kills(strike: InjectedFault) -> bool {
    matches!(strike, InjectedFault::Crash(_) | InjectedFault::Vanish(_))
}
