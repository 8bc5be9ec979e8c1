package shop;

import java.net.URI;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

/** Three services, each racy and mended, on which `locklab import` and `locklab race` are tested. */
@SpringBootApplication
public class Shop {
    public static void main(String[] arguments) {
        SpringApplication.run(Shop.class, arguments);
    }

    @Bean(destroyMethod = "shutdown")
    RedissonClient redisson(@Value("${shop.redis:${LOCKLAB_REDIS:}}") URI redis) {
        Config config = new Config();
        config.useSingleServer()
                .setAddress("redis://" + redis.getHost() + ":" + redis.getPort())
                .setPassword(redis.getUserInfo() == null ? null : redis.getUserInfo().substring(1))
                .setConnectionMinimumIdleSize(2);
        return Redisson.create(config);
    }
}
