//! From a user's own exports to a report, with nothing edited.

use crate::site::{Site, assert_has};

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn google(period: &str, clicks: &str) -> Vec<u8> {
    utf16(&format!(
        "Campaign report\n\"{period}\"\nCampaign status\tCampaign\tCampaign ID\tBudget\tCurrency code\tImpr.\tClicks\tCTR\tAvg. CPC\tCost\tSearch impr. share\n\
         Enabled\tTotal care\t00123\t50.00\tUSD\t\"25,000\"\t{clicks}\t3.2%\t1.25\t\"1,000.00\"\t< 10%\n\
         Paused\tBrand\t456\t20.00\tUSD\t0\t0\t --\t --\t0.00\t --\n\
         Total: Campaigns\t --\t --\t --\tUSD\t\"25,000\"\t{clicks}\t3.2%\t1.25\t\"1,000.00\"\t< 10%\n\
         Total: Account\t --\t --\t70.00\tUSD\t\"25,000\"\t{clicks}\t3.2%\t1.25\t\"1,000.00\"\t< 10%\n"
    ))
}

fn metrics(site: &Site) -> Vec<String> {
    site.list("datasets")
        .iter()
        .filter(|field| field["role"] == "metric")
        .map(|field| field["field"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_google_export_works_unedited_and_next_weeks_does_not_count_twice() {
    let site = Site::empty();
    site.write("Campaign report.csv", google("July 8, 2025 - July 14, 2025", "800"));
    assert_has(
        &site.says("init 'Campaign report.csv'"),
        "shukei load campaign_report 'Campaign report.csv'",
    );
    assert_eq!(metrics(&site), ["rows", "impressions", "clicks", "cost", "ctr", "cpc", "cpm"]);
    assert_has(&site.says("load campaign_report 'Campaign report.csv'"), "Left out 2 total rows");

    site.write("restated.csv", google("July 8, 2025 - July 14, 2025", "750"));
    site.write("next.csv", google("15 July 2025 - 21 July 2025", "\"1,250\""));
    site.run("load campaign_report restated.csv next.csv");
    assert_eq!(
        site.rows("report campaign_report --fields campaign_id,campaign,clicks,ctr,cpc"),
        ["00123,Total care,2000,4.00,1.00", "456,Brand,0,,"]
    );
    site.refuses("init next.csv", "--force");
}

#[test]
fn a_daily_meta_export_leaves_out_its_unlabelled_total_and_never_sums_reach() {
    let site = Site::empty();
    let header = "Reporting starts,Reporting ends,Campaign name,Reach,Frequency,Impressions,Amount spent (USD),Ends\n";
    site.write("meta.csv", format!("{header}2025-07-01,2025-07-02,,15,2,30,3.5,\n2025-07-01,2025-07-01,A,9,1.111111,10,1.5,2025-08-01\n2025-07-02,2025-07-02,A,8,2.5,20,2,2025-08-01\n"));
    site.write("later.csv", format!("{header}2025-07-02,2025-07-02,A,8,2.5,25,2,Ongoing\n2025-07-03,2025-07-03,A,8,2.5,5,1,Ongoing\n"));
    site.run("init meta.csv");
    site.run("load meta meta.csv");
    site.run("load meta later.csv");
    assert_eq!(metrics(&site), ["rows", "impressions", "amount_spent_usd", "cpm"]);
    assert_eq!(
        site.rows("report meta --fields day,impressions --totals"),
        ["2025-07-01,10", "2025-07-02,25", "2025-07-03,5", "Total,40"]
    );

    site.load("meta", &format!("{header}2025-07-04,2025-07-10,A,8,2.5,70,1,Ongoing\n"));
    site.refuses("report meta --fields day,impressions", "cannot be split by day");
}

#[test]
fn files_with_one_header_share_a_table_whose_types_fit_them_all() {
    let site = Site::empty();
    site.write(
        "sales_1.csv",
        "Date;Customer ID;Order;Order ID;Revenue\n13/01/2025;1;x;1;1.234,50\n",
    );
    site.write(
        "sales_2.csv",
        "Date;Customer ID;Order;Order ID;Revenue\n01/02/2025;1;y;123456789012345678901234;7\n",
    );
    site.write("名簿.csv", "名前,ユーザーID\n佐藤,5\n");
    site.run("init sales_1.csv sales_2.csv 名簿.csv");
    site.run("load sales sales_1.csv sales_2.csv");
    site.run("load 名簿 名簿.csv");
    assert_eq!(
        site.rows("report sales --account 1 --fields month,order,order_id,revenue"),
        ["2025-01,x,1,1234.50", "2025-02,y,123456789012345678901234,7.00"]
    );
    assert_eq!(site.rows("report 名簿 --fields 名前,rows"), ["佐藤,1"]);
}

#[test]
fn an_ambiguous_date_is_never_guessed() {
    let site = Site::empty();
    site.write("t.csv", "Day,Clicks\n01/02/2025,5\n");
    assert_has(&site.says("init t.csv"), "`format: \"%d/%m/%Y\"`");
    site.refuses("load t t.csv", "`format: \"%m/%d/%Y\"`");
    site.run("init t.csv --force --date-format %d/%m/%Y");
    site.run("load t t.csv");
    assert_eq!(site.rows("report t --fields day,clicks"), ["2025-02-01,5"]);
}

#[test]
fn the_demo_runs_a_burst_and_writes_its_mail_to_a_folder() {
    let site = Site::empty();
    for _ in 0..2 {
        let said = site.says("demo --accounts 20");
        assert_has(&said, "100 reports succeeded");
        assert_has(&said, "writes it to shukei-demo/mail");
        assert_eq!(site.files("shukei-demo/mail").len(), 3);
    }
    site.run("-C shukei-demo check");
    site.refuses("-C . demo", "not empty");
}
