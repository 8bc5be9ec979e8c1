//! A replay for a person.

use crate::base::text::printable;
use crate::check::Replay;

impl std::fmt::Display for Replay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (property, verdict, story) = (printable(&self.property), self.verdict, &self.story);
        let place = match self.engine {
            "sim" => "today's models",
            "race" => "the application",
            _ => "the real servers",
        };
        let (source, ending) = match &self.divergence {
            None => ("", format!("every step went as saved on {place}")),
            Some(divergence) => (
                ", in the file's words",
                format!("it does not fit {place}: {}", printable(divergence)),
            ),
        };
        writeln!(
            f,
            "Saved story for {property}{source}: {}\n{story}",
            story.size()
        )?;
        writeln!(f, "{property}  {verdict}  {ending}")
    }
}
