timezone: Asia/Tokyo

ly_api: {dataset: delivery}

tables:
  stats:
    columns:
      day: date
      account_id: int
      ad_id: int
      device: text
      imps: int
      viewable_imps: int
      clicks: int
      cost: decimal(2)
      conversions: int
      conv_value: int
    account: account_id
    time: day
    load: replace_days
  ads:
    columns:
      account_id: int
      account_name: text
      campaign_id: int
      campaign_name: text
      adgroup_id: int
      adgroup_name: text
      ad_id: int
      ad_name: text
    account: account_id
    key: ad_id
    load: upsert

datasets:
  # The API's name for a field is this one in upper case. MONTH comes from `time`.
  delivery:
    table: stats
    joins: {ads: ad_id}
    dimensions:
      day: {sql: day, label: {en: Daily, ja: 日}}
      week: {sql: week, label: {en: Week (Mon-Sun), ja: 週（月～日）}}
      account_id: {sql: account_id, label: {en: Account ID, ja: アカウントID}}
      account_name: {sql: ads.account_name, label: {en: Account Name, ja: アカウント名}}
      campaign_id: {sql: ads.campaign_id, label: {en: Campaign ID, ja: キャンペーンID}}
      campaign_name: {sql: ads.campaign_name, label: {en: Campaign Name, ja: キャンペーン名}}
      adgroup_id: {sql: ads.adgroup_id, label: {en: Ad Group ID, ja: 広告グループID}}
      adgroup_name: {sql: ads.adgroup_name, label: {en: Ad Group Name, ja: 広告グループ名}}
      ad_id: {sql: ad_id, label: {en: Ad ID, ja: 広告ID}}
      ad_name: {sql: ads.ad_name, label: {en: Ad Name, ja: 広告名}}
      device: {sql: device, label: {en: Device, ja: デバイス}}
    metrics:
      imps:
        sql: sum(imps)
        label: {en: Impressions, ja: インプレッション数}
      viewable_imps:
        sql: sum(viewable_imps)
        label: {en: Viewable impressions, ja: ビューアブルインプレッション数}
      clicks:
        sql: sum(clicks)
        label: {en: Clicks, ja: クリック数}
      click_rate:
        sql: 100 * sum(clicks) / sum(imps)
        decimals: 2
        label: {en: CTR, ja: クリック率}
      cost:
        sql: sum(cost)
        label: {en: Cost, ja: コスト}
      avg_cpc:
        sql: sum(cost) / sum(clicks)
        decimals: 2
        label: {en: Avg. CPC, ja: 平均CPC}
      avg_cpm:
        sql: 1000 * sum(cost) / sum(imps)
        decimals: 2
        label: {en: Avg. CPM, ja: 平均CPM}
      conversions:
        sql: sum(conversions)
        label: {en: Conversions, ja: コンバージョン数}
      conv_rate:
        sql: 100 * sum(conversions) / sum(clicks)
        decimals: 2
        label: {en: Conv. rate, ja: コンバージョン率}
      cost_per_conv:
        sql: sum(cost) / sum(conversions)
        decimals: 2
        label: {en: Cost/conv., ja: コスト/コンバージョン数}
      conv_value:
        sql: sum(conv_value)
        label: {en: Conv. value, ja: コンバージョンの価値}
      value_per_conv:
        sql: sum(conv_value) / sum(conversions)
        decimals: 2
        label: {en: Conv. value/conv., ja: コンバージョンの価値/コンバージョン数}
