//! What the headers of ad consoles and logs usually mean.

/// A header as a name that SQL takes: `Impr. (Top) %` is `impr_top_pct`, `Cost / conv.` is `cost_per_conv`.
pub fn snake_case(header: &str) -> String {
    let mut spaced = String::new();
    for (previous, letter) in std::iter::once(' ').chain(header.chars()).zip(header.chars()) {
        match letter {
            '%' | '％' => spaced += " pct ",
            '/' | '／' => spaced += " per ",
            _ if letter.is_uppercase() && previous.is_lowercase() => {
                spaced.extend([' '].into_iter().chain(letter.to_lowercase()))
            }
            _ => spaced.extend(letter.to_lowercase()),
        }
    }
    let words: Vec<&str> = spaced
        .split(|c: char| !c.is_alphanumeric() || c.is_uppercase())
        .filter(|word| !word.is_empty())
        .collect();
    let name: String = words.join("_").chars().take(60).collect();
    match name.as_str() {
        "impr" => "impressions".to_owned(),
        _ if name.starts_with(char::is_alphabetic) => name,
        _ => format!("n_{name}").trim_end_matches('_').to_owned(),
    }
}

/// Whether a name holds one of the `|`-separated terms: as whole words, or anywhere if it is Japanese.
fn says(name: &str, terms: &str) -> bool {
    let bounded = format!("_{name}_");
    terms.split('|').any(|term| {
        if term.is_ascii() { bounded.contains(&format!("_{term}_")) } else { name.contains(term) }
    })
}

/// The position in `names` of the first of the `|`-separated names that is there.
pub fn first_of(names: &[&str], wanted: &str) -> Option<usize> {
    wanted.split('|').find_map(|wanted| {
        names.iter().position(|name| {
            *name == wanted || wanted.strip_suffix('*').is_some_and(|start| name.starts_with(start))
        })
    })
}

pub const ACCOUNTS: &str = "account_id|customer_id|ad_account_id|advertiser_id|アカウントid|お客様id|account|account_name|advertiser|アカウント名|アカウント";
pub const TIMES: &str =
    "day|date|日|日付|日次|年月日|tag|datum|jour|fecha|timestamp|time|at|ts|datetime|日時";
pub const LONGER_THAN_A_DAY: &str = "week|month|quarter|week_start|month_start|週|月|woche|monat";
pub const PERIOD_STARTS: &str = "reporting_starts|レポート開始日|date_start|period_start";
pub const PERIOD_ENDS: &str = "reporting_ends|レポート終了日|date_stop|period_end";
pub const CURRENCIES: &str = "currency_code|currency|account_currency|währungscode|währung|code_de_la_devise|código_de_moneda|通貨コード|通貨";
pub const IMPRESSIONS: &str =
    "impressions|imps|impression|表示回数|インプレッション数|インプレッション|impressionen";
pub const CLICKS: &str =
    "clicks|click|link_clicks|clicks_all|クリック数|リンクのクリック|klicks|clics";
pub const COSTS: &str =
    "cost|spend|amount_spent*|費用|コスト|ご利用金額|消化金額*|kosten|ausgegebener_betrag*|coût";
pub const CONVERSIONS: &str = "conversions|コンバージョン数|コンバージョン";

pub fn is_id(name: &str) -> bool {
    says(
        name,
        "id|ids|key|code|no|number|zip|postcode|sku|year|month|week|hour|quarter|番号|コード",
    ) && !name.starts_with("number_of")
        || (name.ends_with("id") && !name.is_ascii())
}

/// A figure whose sum means nothing: a rate, an average, a count of distinct people, or a setting.
pub fn never_adds_up(name: &str) -> bool {
    says(
        name,
        "rate|ratio|pct|percent|percentage|avg|average|mean|median|per|ctr|cpc|cpm|cpa|cpv|cpi|cpl|cpe|cpp|cvr|vtr|ecpm|ecpc|roas|roi|aov|\
         reach|unique|users|frequency|budget|bid|score|position|rank|ranking|share|is|target|max|min|price|balance|cap|limit|lift|followers|\
         cumulative|lifetime|durchschn|reichweite|pro|率|平均|単価|リーチ|予算|入札|順位|スコア|フリークエンシー|ユニーク|シェア|頻度|割合",
    )
}

/// Such as `Conversion type`, which names a figure without being one.
pub fn is_category(name: &str) -> bool {
    says(
        name,
        "type|name|action|category|status|source|indicator|setting|strategy|url|名|種別|タイプ",
    )
}

pub fn is_money(name: &str) -> bool {
    says(
        name,
        "cost|costs|spend|spent|revenue|sales|value|amount|profit|margin|payout|fee|fees|tax|earnings|kosten|betrag|coût|費用|コスト|金額|売上|価値",
    )
}

pub fn is_count(name: &str) -> bool {
    says(
        name,
        "impressions|impression|impr|imps|clicks|click|conversions|conversion|conv|views|plays|installs|purchases|leads|results|orders|\
         sessions|visits|pageviews|likes|shares|comments|reactions|saves|engagements|engagement|interactions|calls|signups|registrations|\
         downloads|opens|events|transactions|adds|checkouts|quantity|qty|units|count|total|impressionen|klicks|ergebnisse|clics|\
         回数|数|クリック|インプレッション|コンバージョン|結果",
    )
}

/// Consoles share a conversion out between ads, so it is whole one week and not the next.
pub fn may_be_fractional(name: &str) -> bool {
    name.is_ascii()
        && !says(name, "jpy|micros|cents")
        && (is_money(name)
            || says(name, "conversions|conv")
            || never_adds_up(name) && !says(name, "reach|unique|users|position|rank|followers"))
}

/// Consoles write `< 10%` or `Ongoing` here in some weeks, though perhaps not in this one.
pub fn may_hold_words(name: &str) -> bool {
    says(
        name,
        "impr_share|impression_share|click_share|lost_is|top_is|match_is|ad_set_budget|シェア",
    ) || name == "ends"
}

/// A date of the thing itself, not of its figures.
pub fn dates_a_setting(name: &str) -> bool {
    says(
        name,
        "start|starts|end|ends|modified|updated|edit|edited|synced|birth|expires|expiry|開始|終了|更新",
    )
}
