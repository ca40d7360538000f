int halve(int number);
