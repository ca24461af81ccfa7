fn shipping(grams, value_cents, zone, express) {
    if grams <= 0 || grams > 30000 { return "{\"status\":\"rejected\"}"; }
    let cents = 450;
    if zone == "regional" { cents = 790; } else if zone == "overseas" { cents = 1900; }
    if grams > 1000 { cents = cents + (((grams - 1) / 1000) * 120); }
    if express { cents = (cents * 3) / 2; }
    if value_cents >= 10000 && zone == "local" && !express { cents = 0; }
    return "{\"status\":\"quoted\",\"cents\":" + cents + "}";
}
