//! `ssl.principal.mapping.rules`: from the subject of a certificate to a user's name. The rules are a comma-separated
//! list of `DEFAULT`, which keeps the subject, and `RULE:pattern/replacement/`, with `L` or `U` after it to change the
//! letter case. The first whose pattern matches the whole subject decides.

use regex::bytes::{Regex, RegexBuilder};

const FORM: &str = "a comma-separated list of DEFAULT and RULE:pattern/replacement/, each perhaps followed by L or U";

#[derive(Debug)]
pub struct PrincipalRules(Vec<Rule>);

#[derive(Debug)]
enum Rule {
    Keep,
    Rewrite { pattern: Regex, replacement: String, recase: fn(&str) -> String },
}

impl PrincipalRules {
    /// The error completes the sentence "it must be ...".
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let (rule, after) = match rest.strip_prefix("DEFAULT") {
                Some(after) => (Rule::Keep, after),
                None => Rule::parse(rest.strip_prefix("RULE:").ok_or(FORM)?)?,
            };
            rules.push(rule);
            rest = match after.trim_start() {
                "" => "",
                after => after.strip_prefix(',').ok_or(FORM)?.trim_start(),
            };
        }
        Ok(Self(if rules.is_empty() { vec![Rule::Keep] } else { rules }))
    }

    /// `None` if no rule matches, in which case the client is refused.
    pub fn user_of(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Keep => Some(subject.to_owned()),
            Rule::Rewrite { pattern, replacement, recase } => {
                let mut name = Vec::new();
                pattern.captures(subject.as_bytes())?.expand(replacement.as_bytes(), &mut name);
                Some(recase(str::from_utf8(&name).ok()?))
            }
        })
    }
}

impl Rule {
    /// Also returns the text that follows.
    fn parse(text: &str) -> Result<(Self, &str), String> {
        let (pattern, rest) = split_at_slash(text).ok_or(FORM)?;
        let (replacement, rest) = split_at_slash(rest).ok_or(FORM)?;
        let (recase, rest): (fn(&str) -> String, _) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (str::to_lowercase, rest),
            Some(("U", rest)) => (str::to_uppercase, rest),
            _ => (str::to_owned, rest),
        };
        // Classes such as `\w` are ASCII, as in Java.
        let build = |pattern: &str| RegexBuilder::new(pattern).unicode(false).build();
        // On its own first, because `a)|(b` would be valid inside the anchors.
        let pattern =
            build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|_| {
                format!("made of regular expressions without look-around, which {pattern:?} is not")
            })?;
        let replacement = from_java(replacement, pattern.captures_len());
        Ok((Self::Rewrite { pattern, replacement, recase }, rest))
    }
}

/// Splits at the first slash that no backslash escapes.
fn split_at_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    let at = text.find(|character| {
        let is_end = character == '/' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_end
    })?;
    Some((&text[..at], &text[at + 1..]))
}

/// In Java a group's number ends where it must, so that `$1_a` is group 1 and `_a`; a backslash escapes anything.
fn from_java(replacement: &str, groups: usize) -> String {
    let (mut converted, mut rest) = (String::new(), replacement);
    while let Some((plain, special)) = rest.find(['$', '\\']).map(|at| rest.split_at(at)) {
        converted.push_str(plain);
        rest = &special[1..];
        let is_group = |digits: &usize| {
            let number = rest.get(..*digits).filter(|text| !text.starts_with('+'));
            number.and_then(|text| text.parse().ok()).is_some_and(|group: usize| group < groups)
        };
        if special.starts_with('\\') {
            let (escaped, after) = rest.split_at(rest.chars().next().map_or(0, char::len_utf8));
            converted.push_str(&escaped.replace('$', "$$"));
            rest = after;
        } else if let Some(digits) = [2, 1].into_iter().find(is_group) {
            converted.push_str(&format!("${{{}}}", &rest[..digits]));
            rest = &rest[digits..];
        } else {
            converted.push_str(if rest.starts_with('{') { "$" } else { "$$" });
        }
    }
    converted + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
        let rules = PrincipalRules::parse(
            r"RULE:^CN=(.*?),OU=Services.*$/$1/ , RULE:CN=(\w+),OU=(\w+)/$1_at_$2/L,
              RULE:CN=a\/(?<rest>.*)/\$${rest}\/$7/U, RULE:UID=(.)(.*)/$10/",
        )
        .unwrap();
        for (subject, user) in [
            ("CN=Zoë,OU=Services,O=Bank", Some("Zoë")),
            ("CN=Alice,OU=Risk", Some("alice_at_risk")),
            ("CN=Alice,OU=Risk,O=Bank", None),
            ("CN=a/b", Some("$B/$7")),
            ("UID=xyz", Some("x0")),
        ] {
            assert_eq!(rules.user_of(subject).as_deref(), user, "{subject}");
        }
        let kept = PrincipalRules::parse("RULE:x/y/,DEFAULT").unwrap().user_of("CN=a,O=b");
        assert_eq!(kept.unwrap(), "CN=a,O=b");
    }

    #[test]
    fn malformed_rules_are_refused() {
        for text in
            ["default", "DEFAULTS", "RULE:a/b", "RULE:a/b/X", "RULE:a)|(b/c/", "RULE:(?=a)/b/"]
        {
            assert!(PrincipalRules::parse(text).is_err(), "{text}");
        }
    }
}
