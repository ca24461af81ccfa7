fn grid(side) {
    let sum = 0;
    let row = 0;
    while row < side {
        let column = 0;
        while column < side {
            if row > column { sum = sum + (row * column); } else { sum = sum + (column / 3); }
            column = column + 1;
        }
        row = row + 1;
    }
    return sum;
}

fn fib(n) {
    if n < 2 { return n; }
    return fib(n - 1) + fib(n - 2);
}
