// A service on mysql2's prepared statements and one shared ioredis connection. Its endpoints are racy or sound.
const http = require("node:http");
const Redis = require("ioredis");
const mysql = require("mysql2/promise");

const pool = mysql.createPool(process.env.DATABASE_URL);
const redis = new Redis(process.env.REDIS_URL, { protocol: 3 });
redis.on("error", () => {});

async function transaction(work) {
  const db = await pool.getConnection();
  try {
    await db.beginTransaction();
    const status = await work(db);
    await db.commit();
    return status;
  } catch (error) {
    await db.rollback().catch(() => {});
    throw error;
  } finally {
    db.release();
  }
}

async function order(db, lock) {
  const [[item]] = await db.execute(`SELECT stock, price FROM item WHERE id = ? ${lock}`, [1]);
  if (item.stock < 1) return 409;
  await db.execute("UPDATE item SET stock = ? WHERE id = ?", [item.stock - 1, 1]);
  await db.execute("INSERT INTO sale (item_id, price) VALUES (?, ?)", [1, item.price]);
  return 201;
}

const routes = {
  "/order": () => transaction((db) => order(db, "")),
  "/order-locked": () => transaction((db) => order(db, "FOR UPDATE")),
  // Ten statements, of which two go side by side.
  "/checkout": async () => {
    await Promise.all([pool.query("SELECT COUNT(*) FROM item"), pool.query("SELECT 1 FROM shop")]);
    return transaction(async (db) => {
      const status = await order(db, "FOR UPDATE");
      await db.execute("SELECT SUM(price) FROM sale FOR SHARE");
      await db.execute("INSERT INTO note (text) VALUES (?)", ["it's sold"]);
      await db.execute("UPDATE shop SET sales = sales + 1");
      await db.execute("SELECT sales FROM shop FOR UPDATE");
      return status;
    });
  },
  "/voucher": async () => {
    const left = Number(await redis.get("vouchers"));
    if (left < 1) return 409;
    await redis.set("vouchers", left - 1);
    return 200;
  },
  "/voucher-atomic": async () => {
    const take = "if tonumber(redis.call('GET', KEYS[1])) < 1 then return -1 end return redis.call('DECR', KEYS[1])";
    return (await redis.eval(take, 1, "vouchers")) < 0 ? 409 : 200;
  },
  "/visit": async () => {
    await redis.multi().incr("visits").sadd("days", "today").exec();
    return 200;
  },
  // It fills the cache with what it has read, perhaps after a rival's newer value.
  "/restock": async () => {
    await pool.execute("UPDATE item SET stock = stock + 1 WHERE id = 1");
    const [[item]] = await pool.execute("SELECT stock FROM item WHERE id = 1");
    await redis.set("stock:1", item.stock);
    return 200;
  },
  "/boost": async () => {
    await redis.set("boost", 1, "EX", (await redis.ttl("boost")) + 600);
    return 200;
  },
  "/reach-out": async () => {
    await pool.query(`UPDATE ${process.env.OTHER_DATABASE}.wallet SET balance = 0`);
    return 200;
  },
  "/nothing": async () => 200,
};

http
  .createServer(async (request, response) => {
    const route = routes[request.url] ?? (async () => 404);
    response.statusCode = await route().catch(() => 500);
    response.end();
  })
  .listen(Number(process.env.PORT), "127.0.0.1");
