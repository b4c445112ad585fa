//! Refuses SQL whose tree would be too deep to walk. The parser itself counts only brackets, but
//! `1 + 1 + ...` is as deep as it is long.

use std::mem::take;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use shukei_model::limits::{SQL_BRACKETS, SQL_CHAIN, SQL_RELATIONS};

/// Text that is not SQL at all is left for the parser to describe.
pub fn check_depth(sql: &str) -> Result<(), String> {
    // A chain is the tokens since a comma. It goes on from the longest one in its brackets.
    let (mut open, mut chain, mut longest, mut relations) = (Vec::new(), 0, 0, 0);
    for token in Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default() {
        let keyword =
            if let Token::Word(word) = &token { word.keyword } else { Keyword::NoKeyword };
        match (token, keyword) {
            (Token::Whitespace(_), _) => {}
            (Token::Comma, _) | (_, Keyword::WHEN) => chain = 0,
            (Token::LParen | Token::LBracket, _) => {
                open.push((take(&mut chain), take(&mut longest)))
            }
            (Token::RParen | Token::RBracket, _) => {
                let (before, outer) = open.pop().unwrap_or_default();
                (chain, longest) = (longest.max(before) + 1, outer);
            }
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::JOIN) => {
                (chain, relations) = (0, relations + 1)
            }
            _ => chain += 1,
        }
        longest = chain.max(longest);
        for (count, most, what) in [
            (open.len(), SQL_BRACKETS, "brackets within each other"),
            (chain, SQL_CHAIN, "words and signs in one expression"),
            (relations, SQL_RELATIONS, "joins and unions"),
        ] {
            if count > most {
                return Err(format!("the SQL is too deep: the limit is {most} {what}"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_depth;

    #[test]
    fn length_is_free_and_depth_is_not() {
        let sums = "1+".repeat(400);
        for (sql, is_taken) in [
            (format!("x IN ({}1)", "1,".repeat(20_000)), true),
            (format!("CASE {}END", "WHEN x = f(1) THEN 2 ".repeat(2000)), true),
            (format!("{sums}1"), true),
            (format!("{sums}{sums}1"), false),
            (format!("({sums}1)+{sums}1"), false),
            (format!("f({sums}1, 2)+{sums}1"), false),
            (format!("x{}", "[1]".repeat(2000)), false),
            ("SELECT 1, 2 UNION ".repeat(1000), false),
            ("(".repeat(100), false),
        ] {
            assert_eq!(check_depth(&sql).is_ok(), is_taken, "{}", &sql[..40]);
        }
    }
}
