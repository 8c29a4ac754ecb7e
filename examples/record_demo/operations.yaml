# What the invented shop's application sends. Each line of inputs/<operation>.txt follows the examples as the last turn.
order_details:
  system: Extract the customer's name and order number from the message, as JSON.
  max_tokens: 40
  examples:
    Hi, Dana Reyes here. Order 48213 is late.: '{"name":"Dana Reyes","order":"48213"}'
    "any news on #7712? thanks, Tom": '{"name":"Tom","order":"7712"}'
    I paid $35 for 9051 and got nothing. Mei Lin: '{"name":"Mei Lin","order":"9051"}'

review_sentiment:
  system: Is the review positive or negative? Reply with one word.
  max_tokens: 8
  examples:
    Love this tent, up in five minutes.: positive
    The strap snapped on day two.: negative
    Nice colour, but it leaks.: negative
    Pricey, but no regrets.: positive
    Not a single blister.: positive
    I expected more.: negative

search_department:
  system: "Which department sells this: clothing, camping, electronics or food? Reply with one word."
  max_tokens: 8
  examples:
    wool socks: clothing
    tent pegs: camping
    gps watch: electronics
    trail mix: food
    sleeping mat: camping
    oat bars: food
    rain jacket: clothing
    usb charger: electronics
